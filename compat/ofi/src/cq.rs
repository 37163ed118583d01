//! Completion queues.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::hint::cold_path;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use tagwire::{Cause, Error, Kind, Queue, Record};
use tagwire_compat::lock;
use tagwire_compat::memory::string;

use crate::abi::*;
use crate::domain::Domain;
use crate::entries::{Batch, words};
use crate::errno::{AGAIN, BAD_FLAGS, Errno, INVALID, Result};
use crate::info::offer::MAX_ERROR_TEXT;
use crate::label::Label;
use crate::libfabric;
use crate::object::{Object, Opened, class};
use crate::raw::{self, Out};
use crate::sources::Sources;
use crate::waiting::{self, Waiting};

pub struct CompletionQueue {
    pub tagwire: Queue,
    pub sources: Sources,
    waiting: Waiting,
    /// The directions of enabled endpoints that report here.
    attached: AtomicUsize,
    /// Lent to the program by `readerr`.
    error_text: Mutex<[MaybeUninit<u8>; MAX_ERROR_TEXT]>,
    pub domain: Arc<Domain>,
}

type This = Object<CompletionQueue>;

class!(CompletionQueue, fid_cq, FI_CLASS_CQ, control; waiting);

const fn ops<const WORDS: usize>() -> fi_ops_cq {
    fi_ops_cq {
        read: read::<WORDS> as Call,
        readfrom: readfrom::<WORDS> as Call,
        readerr: readerr as Call,
        sread: sread::<WORDS> as Call,
        sreadfrom: sreadfrom::<WORDS> as Call,
        signal: signal as Call,
        strerror: strerror as Call,
        ..fi_ops_cq::UNSUPPORTED
    }
}

pub extern "C" fn open(
    domain: &Object<Domain>,
    attr: Option<&mut fi_cq_attr>,
    out: Opened<'_, CompletionQueue>,
    context: *mut c_void,
) -> c_int {
    domain.status(|| {
        let attr = attr.ok_or(INVALID)?;
        BAD_FLAGS.unless(attr.flags & !FI_AFFINITY == 0)?;
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        let ops = match attr.format {
            FI_CQ_FORMAT_CONTEXT => &const { ops::<1>() },
            FI_CQ_FORMAT_MSG => &const { ops::<3>() },
            FI_CQ_FORMAT_DATA => &const { ops::<5>() },
            FI_CQ_FORMAT_TAGGED => &const { ops::<6>() },
            _ => return Err(INVALID),
        };
        let queue = CompletionQueue {
            waiting: Waiting::new(&domain.tagwire, attr.wait_obj)?,
            tagwire: domain.tagwire.queue()?,
            sources: Sources::default(),
            attached: 0.into(),
            error_text: Mutex::new([MaybeUninit::new(0); MAX_ERROR_TEXT]),
            domain: Arc::clone(&domain.state),
        };
        Object::open(out, context, queue, |fid| fid_cq { fid, ops })
    })
}

impl CompletionQueue {
    pub fn attach(&self) {
        self.attached.fetch_add(1, SeqCst);
    }

    /// When the last endpoint goes, nothing more can come, so blocked reads end.
    pub fn detach(&self) {
        if self.attached.fetch_sub(1, SeqCst) == 1 {
            self.waiting.interrupt();
        }
    }

    fn source(&self, record: &Record<'_>) -> Option<u32> {
        let status = record.status();
        match (record.kind(), record.error()) {
            (_, Some(Error::Peer { address, cause: Cause::Lost })) if record.context() == 0 => {
                self.sources.find_domain(address)
            }
            (Kind::Receive | Kind::Probe | Kind::RemoteWrite, _) => {
                self.sources.find(status.peer.address(), Label::of(status.tag))
            }
            _ => None,
        }
    }

    /// Fills `entries`, and as much of `sources`, up to the first error.
    #[inline(always)]
    fn take<const WORDS: usize, const WITH_SOURCES: bool>(
        &self,
        entries: &mut [MaybeUninit<[u64; WORDS]>],
        sources: &mut [MaybeUninit<u64>],
    ) -> Result<usize> {
        if entries.is_empty() {
            cold_path();
            // This is how programs ask for progress alone, even with entries waiting.
            self.domain.tagwire.progress();
        }
        let taken = self.tagwire.read(
            #[inline(always)]
            move |records| {
                let mut batch = Batch::new(entries);
                records.take_while(
                    #[inline(always)]
                    |record| {
                        let index = batch.len();
                        let is_taken = batch.add(record);
                        if WITH_SOURCES
                            && batch.len() > index
                            && let Some(source) = sources.get_mut(index)
                        {
                            source.write(self.source(record).map_or(FI_ADDR_NOTAVAIL, u64::from));
                        }
                        is_taken
                    },
                );
                batch.result()
            },
        );
        self.domain.note_poll(taken.is_ok_and(|count| count > 0));
        taken
    }

    /// Tells whether the program may sleep on the descriptor.
    pub fn prepare_to_sleep(&self) -> Result<bool> {
        let (is_armed, mut is_empty) = (self.waiting.arm()?, true);
        self.tagwire.read(|records| {
            records.take_while(|_| {
                is_empty = false;
                false
            })
        });
        Ok(is_armed && is_empty)
    }
}

extern "C" fn control(queue: &This, command: c_int, out: Out<'_, c_int>) -> c_int {
    queue.status(|| queue.waiting.control(command, out))
}

unsafe extern "C" fn read<const WORDS: usize>(
    queue: &This,
    entries: *mut [u64; WORDS],
    count: usize,
) -> isize {
    // SAFETY: the program passes room for `count` entries of the queue's format.
    queue.count(|| queue.take::<WORDS, false>(unsafe { raw::room(entries, count) }?, &mut []))
}

unsafe extern "C" fn readfrom<const WORDS: usize>(
    queue: &This,
    entries: *mut [u64; WORDS],
    count: usize,
    sources: *mut u64,
) -> isize {
    // SAFETY: as in `read`, and for as many sources unless it passes null.
    queue.count(|| unsafe {
        queue.take::<WORDS, true>(
            raw::room(entries, count)?,
            raw::room(sources, count).unwrap_or_default(),
        )
    })
}

unsafe extern "C" fn sread<const WORDS: usize>(
    queue: &This,
    entries: *mut [u64; WORDS],
    count: usize,
    condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    // SAFETY: as in `read`.
    unsafe { sreadfrom(queue, entries, count, std::ptr::null_mut(), condition, milliseconds) }
}

/// The manual makes a threshold only a hint, and this returns at the first entry.
unsafe extern "C" fn sreadfrom<const WORDS: usize>(
    queue: &This,
    entries: *mut [u64; WORDS],
    count: usize,
    sources: *mut u64,
    _condition: *const c_void,
    milliseconds: c_int,
) -> isize {
    queue.count(|| {
        let mut taken = 0;
        queue.waiting.block().until(waiting::timeout(milliseconds), || {
            // SAFETY: as in `readfrom`.
            taken = unsafe { readfrom(queue, entries, count, sources) };
            taken != -(AGAIN.0 as isize)
        });
        taken.try_into().map_err(|_| Errno(-taken as c_int))
    })
}

extern "C" fn signal(queue: &This) -> c_int {
    queue.status(|| {
        queue.waiting.signal();
        Ok(())
    })
}

unsafe extern "C" fn readerr(queue: &This, out: *mut fi_cq_err_entry, _flags: u64) -> isize {
    queue.count(|| {
        INVALID.unless(!out.is_null())?;
        let (state, mut taken) = (&*queue.state, None);
        state.tagwire.read(|records| {
            records.take_while(|next| {
                let error = next.error().filter(|_| taken.is_none());
                error.map(|error| taken = Some((error, words(next), state.source(next)))).is_some()
            })
        });
        let (error, [op_context, flags, len, buf, data, tag], source) = taken.ok_or(AGAIN)?;
        state.domain.faults.note(error);
        let olen = match error {
            Error::Truncated { len, message_len, .. } => (message_len - len) as u64,
            _ => 0,
        };
        let (Errno(err), api_version) = (error.into(), state.domain.api_version);
        // SAFETY: the entry is as long as the program's version says: `err_data_size` came with
        // 1.5, and the source after it with 1.20. A buffer that it names has that size.
        unsafe {
            ((*out).op_context, (*out).flags, (*out).len, (*out).buf) =
                (op_context, flags, len, buf);
            ((*out).data, (*out).tag, (*out).olen, (*out).err, (*out).prov_errno) =
                (data, tag, olen, err, err);
            if api_version >= version(1, 20) {
                out.add(1).cast::<u64>().write(source.map_or(FI_ADDR_NOTAVAIL, u64::from));
            }
            let has_size = api_version >= version(1, 5);
            // Probes fail all day, and their code says it all.
            let text = if error == Error::NoMessage { String::new() } else { error.to_string() };
            if has_size && (*out).err_data_size != 0 && !(*out).err_data.is_null() {
                let room = raw::room((*out).err_data.cast(), (*out).err_data_size)?;
                (*out).err_data_size = raw::fill_text(room, &text);
            } else {
                let mut room = lock(&state.error_text);
                let len = raw::fill_text(&mut *room, &text);
                (*out).err_data = room.as_mut_ptr().cast();
                if has_size {
                    (*out).err_data_size = len;
                }
            }
        }
        Ok(1)
    })
}

/// An error's data is its text.
pub unsafe extern "C" fn strerror(
    _queue: *const fid,
    code: c_int,
    data: *const c_char,
    buffer: *mut u8,
    len: usize,
) -> *const c_char {
    // SAFETY: `data` is null or what `readerr` gave, and the buffer is null or has this length.
    tagwire_compat::guard(std::ptr::null(), || unsafe {
        let text = if data.is_null() || *data == 0 { libfabric::strerror(code) } else { data };
        let copy = string(text).unwrap_or_default();
        match raw::fill_text(raw::room(buffer, len).unwrap_or_default(), &copy) {
            0 => text,
            _ => buffer.cast(),
        }
    })
}
