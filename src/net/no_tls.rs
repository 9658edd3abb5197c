//! Replaces `tls.rs` in a build without the `tls` feature. Loading a configuration fails, so no session can
//! exist.

use std::convert::Infallible;
use std::io;
use std::net::TcpStream;
use std::path::Path;

use rustix::event::PollFlags;

use crate::model::{Error, Result};

#[derive(Clone)]
pub(crate) struct ServerTls(Infallible);

impl ServerTls {
    pub fn load(_: &Path, _: &Path, _: Option<&Path>, _: bool) -> Result<Self> {
        Err(tls_disabled_error())
    }

    pub fn replace(&self, _: &Self) {
        match self.0 {}
    }

    pub(super) fn create_session(&self) -> io::Result<TlsSession> {
        match self.0 {}
    }
}

#[derive(Clone)]
pub(crate) struct ClientTls(Infallible);

impl ClientTls {
    pub fn load(_: Option<&Path>, _: Option<(&Path, &Path)>) -> Result<Self> {
        Err(tls_disabled_error())
    }

    pub(super) fn create_session(&self, _: &str) -> io::Result<TlsSession> {
        match self.0 {}
    }
}

#[cfg(feature = "broker")]
pub(crate) fn read_expiry_times(_: &Path) -> Result<Vec<std::time::SystemTime>> {
    Err(tls_disabled_error())
}

#[cfg(feature = "broker")]
pub(crate) fn check_validity_period(_: &Path) -> Result<()> {
    Err(tls_disabled_error())
}

pub(super) struct TlsSession(Infallible);

impl TlsSession {
    pub fn advance_handshake(&self, _: &TcpStream) -> io::Result<Option<PollFlags>> {
        match self.0 {}
    }

    pub fn has_input(&self) -> bool {
        match self.0 {}
    }

    pub fn read(&self, _: &TcpStream, _: &mut [u8]) -> io::Result<usize> {
        match self.0 {}
    }

    pub fn write(&self, _: &TcpStream, _: &[io::IoSlice<'_>]) -> io::Result<usize> {
        match self.0 {}
    }

    pub fn flush(&self, _: &TcpStream) -> io::Result<()> {
        match self.0 {}
    }

    pub fn send_close_notify(&self, _: &TcpStream) {
        match self.0 {}
    }
}

fn tls_disabled_error() -> Error {
    Error::Config("this build has no TLS; turn on hutchmq's `tls` feature".into())
}
