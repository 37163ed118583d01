//! Tagwire's records as libfabric's entries, written straight to the program's array.
#![allow(unsafe_code)]

use std::hint::cold_path;
use std::mem::MaybeUninit;

use tagwire::{Kind, Record};

use crate::abi::*;
use crate::errno::{AGAIN, Errno, Result};
use crate::label::Label;

/// `fi_cq_tagged_entry`: context, flags, length, buffer, data and tag. Each other format is its
/// first so many words.
pub type Words = [u64; 6];
const CONTEXT: usize = 0;
const FLAGS: usize = 1;

#[inline(always)]
pub fn words(record: &Record<'_>) -> Words {
    let (status, context) = (record.status(), record.context());
    let message = if Label::of(status.tag).is_tagged { FI_TAGGED } else { FI_MSG };
    let has_data = if status.data.is_some() { FI_REMOTE_CQ_DATA } else { 0 };
    // A multi-receive's offsets are addresses, and other receives have none.
    let (flags, buffer) = match record.kind() {
        Kind::Receive | Kind::Probe => (message | FI_RECV | has_data, record.offset()),
        Kind::Send => (message | FI_SEND, 0),
        Kind::MultiReceive => return [context, FI_MULTI_RECV, 0, 0, 0, 0],
        Kind::Read => (FI_RMA | FI_READ, 0),
        Kind::Write => (FI_RMA | FI_WRITE, 0),
        // Only one that fetches has a buffer.
        Kind::Atomic => (FI_ATOMIC | if record.has_buffer() { FI_READ } else { FI_WRITE }, 0),
        _ => (FI_RMA | FI_REMOTE_WRITE | has_data, 0),
    };
    [context, flags, status.len as u64, buffer as u64, status.data.unwrap_or(0), status.tag.low]
}

/// The entries of one read.
pub struct Batch<'a, const WORDS: usize> {
    entries: &'a mut [MaybeUninit<[u64; WORDS]>],
    len: usize,
    /// The batch's length just after the last message of a multi-receive was added.
    after_part: Option<usize>,
    if_empty: Result<usize>,
}

impl<'a, const WORDS: usize> Batch<'a, WORDS> {
    #[inline(always)]
    pub fn new(entries: &'a mut [MaybeUninit<[u64; WORDS]>]) -> Self {
        Self { entries, len: 0, after_part: None, if_empty: Err(AGAIN) }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Takes a record, unless it has failed or there is no room.
    #[inline(always)]
    pub fn add(&mut self, record: &Record<'_>) -> bool {
        if record.is_plain_message() {
            return self.push(words(record));
        }
        cold_path();
        if record.has_failed() {
            self.if_empty = Err(Errno(FI_EAVAIL));
            return false;
        }
        if record.kind() == Kind::MultiReceive && self.after_part.take() == Some(self.len) {
            // SAFETY: `after_part` is the length after an entry was written.
            let last = unsafe { self.entries[self.len - 1].assume_init_mut() };
            // A buffer's release rides on its last message where it can.
            if last[CONTEXT] == record.context() {
                last.get_mut(FLAGS).into_iter().for_each(|flags| *flags |= FI_MULTI_RECV);
                return true;
            }
        }
        let is_added = self.push(words(record));
        if is_added && record.kind() == Kind::Receive && record.offset() != 0 {
            self.after_part = Some(self.len);
        }
        is_added
    }

    #[inline(always)]
    fn push(&mut self, words: Words) -> bool {
        let Some(entry) = self.entries.get_mut(self.len) else {
            self.if_empty = Ok(0);
            return false;
        };
        entry.write(std::array::from_fn(|word| words[word]));
        self.len += 1;
        true
    }

    /// What `fi_cq_read` returns.
    #[inline(always)]
    pub fn result(self) -> Result<usize> {
        if self.len > 0 { Ok(self.len) } else { self.if_empty }
    }
}
