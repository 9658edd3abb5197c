//! Resolves `memory_limit`, which can be a percentage of the cgroup's limit or of physical memory.

use std::fs;
use std::path::Path;

/// The `memory_limit` setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryLimit {
    Percent(u8),
    Bytes(u64),
}

impl MemoryLimit {
    pub fn resolve_bytes(self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => read_available_bytes() / 100 * u64::from(percent),
        }
    }
}

fn read_available_bytes() -> u64 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    read_cgroup_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX).min(read_physical_bytes())
}

#[cfg(target_os = "linux")]
fn read_physical_bytes() -> u64 {
    let system_info = rustix::system::sysinfo();
    u64::try_from(u128::from(system_info.totalram) * u128::from(system_info.mem_unit)).unwrap_or(u64::MAX)
}

/// Assumes 4 GiB, because other systems offer no query without `unsafe`.
#[cfg(not(target_os = "linux"))]
fn read_physical_bytes() -> u64 {
    4 * bytesize::GIB
}

/// Returns the lowest memory limit of the process's cgroups and their ancestors (cgroup v1 or v2).
fn read_cgroup_limit(groups: &str, mount: &Path) -> Option<u64> {
    let mut files = Vec::new();
    for line in groups.lines() {
        let (root, names): (_, &[_]) = match line.split(':').nth(1) {
            Some("") => (mount.to_owned(), &["memory.max", "memory.high"]),
            Some("memory") => (mount.join("memory"), &["memory.limit_in_bytes"]),
            _ => continue,
        };
        let group = line.split_once(":/").map_or("", |(_, group)| group);
        for group in Path::new(group).ancestors() {
            files.extend(names.iter().map(|name| root.join(group).join(name)));
        }
    }
    files.iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_limit_from_files(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = mount.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read_cgroup_limit(groups, mount.path())
    }

    #[test]
    fn lower_limit_of_parent_cgroup_applies() {
        let files = [("a/b/memory.max", "max\n"), ("a/b/memory.high", "900\n"), ("a/memory.max", "500\n")];
        assert_eq!(read_limit_from_files("0::/a/b\n", &files), Some(500));
    }

    #[test]
    fn finds_v1_limit_at_container_mount_root() {
        let files = [("memory/memory.limit_in_bytes", "700\n")];
        assert_eq!(read_limit_from_files("5:cpu:/docker/1\n4:memory:/docker/1\n", &files), Some(700));
    }

    #[test]
    fn unlimited_cgroup_has_no_limit() {
        assert_eq!(read_limit_from_files("0::/\n", &[("memory.max", "max\n")]), None);
    }
}
