//! Uses sock_diag(7) to find whether the peer of a Unix stream socket has read all written bytes. The
//! `SIOCOUTQ` ioctl returns the same number, but has no safe interface.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType, netlink, sockopt};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const UDIAG_SHOW_RQLEN: u32 = 0x10;
const UNIX_DIAG_RQLEN: u16 = 4;
const REQUEST_BYTES: u32 = 40;
/// The size of `nlmsghdr` and `unix_diag_msg`, after which the requested attribute follows.
const ATTRIBUTE_OFFSET: usize = 32;

pub struct SendQueue {
    netlink: OwnedFd,
    request: Vec<u8>,
}

impl SendQueue {
    pub fn open(socket: &File) -> io::Result<Self> {
        if sockopt::socket_domain(socket)? != AddressFamily::UNIX
            || sockopt::socket_type(socket)? != SocketType::STREAM
        {
            return Err(io::Error::other("it is not a Unix stream socket"));
        }
        let inode = u32::try_from(socket.metadata()?.ino()).map_err(io::Error::other)?;
        let request = [
            // nlmsghdr: length, type, flags, sequence number and port id.
            &REQUEST_BYTES.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &NLM_F_REQUEST.to_ne_bytes(),
            &[0; 8],
            // unix_diag_req: family and padding, any state, inode, attributes, no cookie.
            &[AddressFamily::UNIX.as_raw() as u8, 0, 0, 0],
            &[0xff; 4],
            &inode.to_ne_bytes(),
            &UDIAG_SHOW_RQLEN.to_ne_bytes(),
            &[0xff; 8],
        ]
        .concat();
        let netlink = net::socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(netlink::SOCK_DIAG))?;
        let queue = Self { netlink, request };
        queue.is_empty()?;
        Ok(queue)
    }

    pub fn is_fully_read(&self, socket: &File) -> io::Result<bool> {
        if !self.is_empty()? {
            return Ok(false);
        }
        // A peer that closes with unread data empties the queue too, but sets ECONNRESET before.
        let mut descriptors = [PollFd::new(socket, PollFlags::empty())];
        rustix::io::retry_on_intr(|| poll(&mut descriptors, Some(&Timespec::default())))?;
        Ok(!descriptors[0].revents().contains(PollFlags::ERR))
    }

    fn is_empty(&self) -> io::Result<bool> {
        net::send(&self.netlink, &self.request, SendFlags::empty())?;
        let mut reply = [0; 256];
        net::recv(&self.netlink, &mut reply[..], RecvFlags::empty())?;
        // The attribute: length (2 bytes), type (2), receive queue (4), send queue (4).
        let attribute = &reply[ATTRIBUTE_OFFSET..];
        if reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes()
            || attribute[2..4] != UNIX_DIAG_RQLEN.to_ne_bytes()
        {
            return Err(io::Error::other("sock_diag does not report its send queue"));
        }
        Ok(attribute[8..12] == [0; 4])
    }
}
