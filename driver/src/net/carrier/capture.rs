//! `TAGWIRE_PCAP`: a record of frames, since tcpdump cannot see a bypassed NIC.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{self, FlockOperation, Mode, OFlags, SeekFrom};
use tagwire_os::{Attempt, OsError, PrivateFd, growing_file};
use zerocopy::IntoBytes;

use super::headers::made_up_frame;
use crate::{Error, Locator, values};

const VARIABLE: &str = "TAGWIRE_PCAP";

/// Little-endian pcap 2.4 with times in nanoseconds, frames of up to 256 KiB, and Ethernet.
const FILE_HEADER: [u32; 6] = [0xa1b2_3c4d, 0x0004_0002, 0, 0, 1 << 18, 1];

/// A pcap file. Each frame is one appending write, so any number of processes can share the
/// file, and one that is killed leaves it whole.
#[derive(Debug, Default)]
pub struct Capture {
    file: Option<PrivateFd>,
    record: Vec<u8>,
}

impl Capture {
    /// The capture that the environment asks for, or one that is off.
    pub fn from_environment() -> Result<Self, Error> {
        let value = std::env::var_os(VARIABLE).unwrap_or_default();
        let path = OsStr::from_bytes(value.as_bytes().trim_ascii());
        let text = path.to_string_lossy();
        match values::switch(&text) {
            Ok(true) => Err(Error::invalid(VARIABLE, text, "off, or a file such as run.pcap")),
            Err(_) if !path.is_empty() => Self::open(path.as_ref()),
            _ => Ok(Self::default()),
        }
    }

    /// Starts the file at `path`, or adds to it.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::APPEND | OFlags::CLOEXEC;
        let file = PrivateFd::open(|| fs::open(path, flags, Mode::RUSR | Mode::WUSR))
            .to("open the file that TAGWIRE_PCAP names")?;
        let (header, mut found) = (FILE_HEADER.map(u32::to_le), [0u32; 6]);
        // Keeps two that start at once from both writing the header.
        let _ = fs::flock(&file, FlockOperation::LockExclusive);
        let usable = match rustix::io::pread(&file, found.as_mut_bytes(), 0) {
            Ok(0) => append(&file, header.as_bytes()).map(|()| true),
            read => Ok(read.is_ok() && found == header),
        };
        let _ = fs::flock(&file, FlockOperation::Unlock);
        if !usable? {
            let expected = "a new file, or an earlier capture to add to";
            return Err(Error::invalid(VARIABLE, path.to_string_lossy(), expected));
        }
        Ok(Self { file: Some(file), record: Vec::new() })
    }

    /// Whether anything is recorded.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.file.is_some()
    }

    /// Records a frame.
    #[inline]
    pub fn frame(&mut self, frame: &[u8]) {
        if self.file.is_some() {
            self.write(frame);
        }
    }

    /// Records a payload whose frame we never see, under made-up headers.
    #[inline]
    pub fn datagram(&mut self, from: Locator, to: Locator, payload: &[u8]) {
        if self.file.is_some() {
            self.write(&made_up_frame(from, to, payload));
        }
    }

    #[cold]
    fn write(&mut self, frame: &[u8]) {
        let Some(file) = &self.file else { return };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let len = frame.len() as u32;
        self.record.clear();
        self.record.extend(
            [now.as_secs() as u32, now.subsec_nanos(), len, len].map(u32::to_le).as_bytes(),
        );
        self.record.extend_from_slice(frame);
        if let Err(error) = append(file, &self.record) {
            log!(ERROR, "the capture ends here: {error}");
            self.file = None;
        }
    }
}

/// Adds all of `bytes` to the file, or none.
fn append(file: &PrivateFd, bytes: &[u8]) -> Result<(), OsError> {
    let write = |bytes| growing_file(|| rustix::io::write(file, bytes));
    let appended = write(bytes).and_then(|written| {
        if written == bytes.len() {
            return Ok(());
        }
        // The file is full, and only a further write tells why.
        let start = fs::seek(file, SeekFrom::Current(0))? - written as u64;
        let cause = write(&bytes[written..]).err();
        fs::ftruncate(file, start)?;
        Err(cause.unwrap_or_else(|| rustix::io::Errno::NOSPC.into()))
    });
    appended.to("write to the file that TAGWIRE_PCAP names")
}
