//! Detects directories that are deleted when this process stops, such as those of systemd's `PrivateTmp`.

use std::fs;
use std::path::{Path, PathBuf};

/// Whether `path`, which need not exist, is on a temporary mount of this process's mount namespace.
pub fn is_on_private_temporary_mount(path: &Path) -> bool {
    let mount_table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let resolved = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    resolved.is_some_and(|path| is_private_temporary(&String::from_utf8_lossy(&mount_table), &path))
}

/// A line of proc_pid_mountinfo(5).
struct Mount<'a> {
    /// The directory of the file system that is mounted.
    root: &'a str,
    mount_point: PathBuf,
    /// Whether it is propagated from another mount namespace, and so outlives this one.
    is_propagated: bool,
    is_tmpfs: bool,
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut fields = mount.split(' ').skip(3);
        Some(Self {
            root: fields.next()?,
            mount_point: fields.next()?.replace("\\040", " ").into(),
            is_propagated: fields.any(|field| field.starts_with("master:")),
            is_tmpfs: file_system.starts_with("tmpfs "),
        })
    }
}

fn is_private_temporary(mount_table: &str, path: &Path) -> bool {
    let mounts: Vec<_> = mount_table.lines().filter_map(Mount::parse).collect();
    let has_parent_namespace = mounts.iter().any(|mount| mount.is_propagated);
    // Of several mounts on one mount point, the last hides the others.
    let containing = mounts.iter().filter(|mount| path.starts_with(&mount.mount_point));
    containing.max_by_key(|mount| mount.mount_point.as_os_str().len()).is_some_and(|mount| {
        mount.root.contains("/systemd-private-")
            || mount.is_tmpfs && has_parent_namespace && !mount.is_propagated
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mounts_that_end_with_the_service_are_private() {
        let service = "\
            1 0 8:1 / / ro shared:9 master:1 - ext4 /dev/sda1 rw\n\
            2 1 0:2 / /tmp rw shared:10 master:2 - tmpfs tmpfs rw\n\
            3 2 0:3 / /tmp rw shared:11 - tmpfs tmpfs rw\n\
            4 1 8:1 /var/tmp/systemd-private-1-hutchmq.service-2/tmp /var/tmp rw master:1 - ext4 /dev/sda1 rw\n\
            5 1 0:4 / /mnt/ram rw master:3 - tmpfs tmpfs rw\n";
        for (path, expected) in [
            ("/tmp/a", true),
            ("/var/tmp", true),
            ("/tmpfiles", false),
            ("/mnt/ram/a", false),
            ("/var/lib", false),
        ] {
            assert_eq!(is_private_temporary(service, path.as_ref()), expected, "{path}");
        }
        let host =
            "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n2 1 0:2 / /tmp rw shared:2 - tmpfs tmpfs rw\n";
        assert!(!is_private_temporary(host, "/tmp/a".as_ref()));
    }
}
