//! Who owns each port of a served NIC, in a form that outlives the service.
//!
//! The service makes a file for the port, locks it, and gives the client the descriptor. So the
//! kernel holds the *claim* for as long as the client lives. Beside the file is a random token that
//! only the two know, by which the client shows a later service that the claim is its own.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use rustix::fs::{FlockOperation, OFlags, flock};
use rustix::io::Errno;
use tagwire_os::{Attempt, OsError, PrivateFd, growing_file};

use super::folder::{entries, open, set_mode};
use super::messages::OPEN_PORTS;

/// The folder that they are in.
#[derive(Debug)]
pub struct Claims(pub PathBuf);

impl Claims {
    fn paths(&self, port: u16) -> [PathBuf; 2] {
        [self.0.join(port.to_string()), self.0.join(format!("{port}.token"))]
    }

    fn ports(&self) -> impl Iterator<Item = u16> {
        entries(&self.0).into_iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok())
    }

    pub fn is_held(&self, port: u16) -> bool {
        let file = open(&self.paths(port)[0], OFlags::RDONLY);
        file.and_then(|file| flock(file, FlockOperation::NonBlockingLockShared))
            == Err(Errno::WOULDBLOCK)
    }

    pub fn is_any_held(&self) -> bool {
        self.ports().any(|port| self.is_held(port))
    }

    pub fn held(&self) -> BTreeSet<u16> {
        self.ports().filter(|&port| self.is_held(port)).collect()
    }

    pub fn has_token(&self, port: u16, token: u64) -> bool {
        fs::read(&self.paths(port)[1]).is_ok_and(|known| known == token.to_le_bytes())
    }

    /// Makes a claim in place of any other. Gives what holds it, which cannot be written, and its token.
    pub fn grant(&self, port: u16) -> Result<(PrivateFd, u64), OsError> {
        let ([claim, secret], action) = (self.paths(port), "record a port's owner");
        self.revoke(port);
        let (token, new) = (tagwire_os::random()?, OFlags::CREATE | OFlags::EXCL);
        let secret = open(&secret, new | OFlags::WRONLY).to(action)?;
        growing_file(|| rustix::io::write(&secret, &token.to_le_bytes())).to(action)?;
        let file = open(&claim, new).to(action)?;
        flock(&file, FlockOperation::LockExclusive).to(action)?;
        // Others can see from it that a service is awaited. They could also lock it once its owner
        // has gone, so a reserved port's stays closed to them.
        set_mode(&claim, if port < OPEN_PORTS { 0o600 } else { 0o644 }).to(action)?;
        Ok((file, token))
    }

    pub fn revoke(&self, port: u16) {
        self.paths(port).iter().for_each(|path| drop(fs::remove_file(path)));
    }
}
