//! Event queues, which hold the events of connections and what the program writes.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_char, c_int, c_void};
use std::fmt::Display;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tagwire::Error;
use tagwire::connection::{EventChannel, EventKind};
use tagwire_compat::lock;
use tagwire_os::{Event, Poller, wait_readable};

use crate::abi::*;
use crate::errno::{self, AGAIN, BAD_FLAGS, Errno, INVALID, Result, TOO_SMALL};
use crate::fabric::Fabric;
use crate::libfabric::InfoList;
use crate::object::{Object, Opened, class};
use crate::raw::{self, Out};
use crate::{cq, waiting};

pub struct EventQueue {
    contents: Mutex<Contents>,
    /// Raised while there are entries.
    has_entries: Event,
    /// Watches that, and the sources.
    poller: Poller,
    wait_kind: c_int,
    api_version: u32,
    _fabric: Arc<Fabric>,
}

#[derive(Default)]
struct Contents {
    /// Each with the object that it is about, or zero.
    entries: VecDeque<(usize, Entry)>,
    /// By their object.
    sources: BTreeMap<usize, Source>,
    /// Lent to the program by `readerr`.
    error_data: Vec<u8>,
}

struct Source {
    translate: Box<dyn FnMut(EventKind) -> Option<Entry> + Send>,
    channel: EventChannel,
    context: usize,
}

pub enum Entry {
    Written(u32, Vec<u8>),
    Connection { event: u32, info: Option<InfoList>, data: Vec<u8> },
    Error(Errno, Vec<u8>),
}

impl Entry {
    pub fn connection(event: u32, data: &[u8]) -> Self {
        Self::Connection { event, info: None, data: data.to_vec() }
    }

    pub fn with_info(mut self, list: InfoList) -> Self {
        if let Self::Connection { info, .. } = &mut self {
            *info = Some(list);
        }
        self
    }

    /// Its data is that of a rejection, so the reason can only be logged.
    pub fn error(code: Errno, data: Vec<u8>, reason: impl Display) -> Self {
        Self::Error(code.because(reason), data)
    }
}

/// An object's events go to a queue while this lasts. Those that were not read go with it.
pub struct Subscription {
    queue: Arc<EventQueue>,
    object: usize,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut contents = lock(&self.queue.contents);
        if let Some(source) = contents.sources.remove(&self.object) {
            self.queue.poller.remove(&source.channel);
        }
        contents.entries.retain(|(object, _)| *object != self.object);
        self.queue.settle(&contents);
    }
}

type This = Object<EventQueue>;

class!(EventQueue, fid_eq, FI_CLASS_EQ, control);

static OPS: fi_ops_eq = fi_ops_eq {
    read: read as Call,
    readerr: readerr as Call,
    write: write as Call,
    sread: sread as Call,
    strerror: strerror as Call,
    ..fi_ops_eq::UNSUPPORTED
};

pub extern "C" fn open(
    fabric: &Object<Fabric>,
    attr: Option<&fi_eq_attr>,
    out: Opened<'_, EventQueue>,
    context: *mut c_void,
) -> c_int {
    errno::status(|| {
        let attr = attr.ok_or(INVALID)?;
        BAD_FLAGS.unless(attr.flags & !(FI_WRITE | FI_AFFINITY) == 0)?;
        waiting::check_kind(attr.wait_obj)?;
        let has_entries = Event::new().map_err(Error::from)?;
        let poller = Poller::new().map_err(Error::from)?;
        poller.add(&has_entries, 0).map_err(Error::from)?;
        let queue = EventQueue {
            contents: Mutex::default(),
            has_entries,
            poller,
            api_version: fabric.head.api_version,
            wait_kind: attr.wait_obj,
            _fabric: Arc::clone(&fabric.state),
        };
        Object::open(out, context, queue, |fid| fid_eq { fid, ops: &OPS })
    })
}

impl EventQueue {
    /// Makes entries about `object` of the events of `channel`.
    pub fn subscribe(
        self: Arc<Self>,
        object: &fid,
        channel: EventChannel,
        translate: impl FnMut(EventKind) -> Option<Entry> + Send + 'static,
    ) -> Result<Subscription> {
        let context = object.context.expose_provenance();
        let object = std::ptr::from_ref(object).expose_provenance();
        let mut contents = lock(&self.contents);
        self.poller.add(&channel, object as u64).map_err(Error::from)?;
        contents
            .sources
            .insert(object, Source { translate: Box::new(translate), channel, context });
        drop(contents);
        Ok(Subscription { queue: self, object })
    }

    /// Tells whether the program may sleep on the descriptor.
    pub fn prepare_to_sleep(&self) -> bool {
        let mut contents = lock(&self.contents);
        contents.sources.values().for_each(|source| source.channel.before_sleeping());
        self.fetch(&mut contents);
        contents.entries.is_empty()
    }

    /// If there is no entry, makes some of the sources' events. The others stay with their
    /// sources, so that a listener's backlog holds.
    fn fetch(&self, contents: &mut Contents) {
        if !contents.entries.is_empty() || contents.sources.is_empty() {
            return;
        }
        for object in self.poller.ready().map(|key| key as usize) {
            let Some(Source { translate, channel, .. }) = contents.sources.get_mut(&object) else {
                continue;
            };
            let mut events = std::iter::from_fn(|| channel.wait_timeout(Duration::ZERO));
            if let Some(entry) = events.find_map(|event| translate(event.kind)) {
                contents.entries.push_back((object, entry));
                self.has_entries.raise();
            }
        }
    }

    fn settle(&self, contents: &Contents) {
        if contents.entries.is_empty() {
            self.has_entries.lower();
        }
    }

    /// # Safety
    /// `buffer` has room for `len` bytes.
    unsafe fn take(
        &self,
        event: Out<'_, u32>,
        buffer: *mut u8,
        len: usize,
        flags: u64,
    ) -> Result<usize> {
        let mut contents = lock(&self.contents);
        self.fetch(&mut contents);
        let (kind, bytes, least) = match contents.entries.front().ok_or(AGAIN)? {
            (_, Entry::Error(..)) => return Err(Errno(FI_EAVAIL)),
            (_, Entry::Written(kind, bytes)) => (*kind, bytes.clone(), bytes.len()),
            // Private data is cut to fit.
            (object, Entry::Connection { event, info, data }) => {
                let head = [*object, info.as_ref().map_or(0, InfoList::address)];
                let head = head.map(usize::to_ne_bytes);
                (*event, [head.as_flattened(), data].concat(), size_of::<fi_eq_cm_entry>())
            }
        };
        TOO_SMALL.unless(least <= len)?;
        event.map(|event| event.write(kind));
        // SAFETY: the caller promises this.
        let len = raw::fill(unsafe { raw::room(buffer, len) }?, &bytes);
        if flags & FI_PEEK == 0
            && let Some((_, Entry::Connection { info: Some(info), .. })) =
                contents.entries.pop_front()
        {
            // It is the program's to free.
            info.into_raw();
        }
        self.settle(&contents);
        Ok(len)
    }
}

extern "C" fn control(queue: &This, command: c_int, out: Out<'_, c_int>) -> c_int {
    queue.status(|| {
        waiting::control(queue.wait_kind, Some(queue.poller.as_fd().as_raw_fd()), command, out)
    })
}

unsafe extern "C" fn read(
    queue: &This,
    event: Out<'_, u32>,
    buffer: *mut u8,
    len: usize,
    flags: u64,
) -> isize {
    // SAFETY: the program passes a buffer with its length.
    queue.count(|| unsafe { queue.take(event, buffer, len, flags) })
}

unsafe extern "C" fn sread(
    queue: &This,
    mut event: Out<'_, u32>,
    buffer: *mut u8,
    len: usize,
    milliseconds: c_int,
    flags: u64,
) -> isize {
    queue.count(|| {
        let (timeout, start) = (waiting::timeout(milliseconds), Instant::now());
        loop {
            // SAFETY: as in `read`.
            let taken = unsafe { queue.take(event.as_deref_mut(), buffer, len, flags) };
            let left = timeout.saturating_sub(start.elapsed());
            // A signal ends the wait, as the timeout does.
            if taken != Err(AGAIN)
                || queue.prepare_to_sleep()
                    && wait_readable([queue.poller.as_fd()], Some(left)) == [false]
            {
                return taken;
            }
        }
    })
}

unsafe extern "C" fn readerr(queue: &This, out: *mut fi_eq_err_entry, flags: u64) -> isize {
    queue.count(|| {
        let contents = &mut *lock(&queue.contents);
        queue.fetch(contents);
        let Some(&(object, Entry::Error(Errno(err), ref data))) = contents.entries.front() else {
            return Err(AGAIN);
        };
        INVALID.unless(!out.is_null())?;
        contents.error_data.clone_from(data);
        let context = contents.sources.get(&object).map_or(0, |source| source.context);
        let data = &mut contents.error_data;
        // SAFETY: it is an entry, and since 1.5 a buffer that it names has the size that it says.
        unsafe {
            ((*out).fid, (*out).context, (*out).data) = (object, context, 0);
            ((*out).err, (*out).prov_errno) = (err, err);
            let has_room = queue.api_version >= version(1, 5)
                && (*out).err_data_size != 0
                && !(*out).err_data.is_null();
            if has_room {
                (*out).err_data_size =
                    raw::fill(raw::room((*out).err_data, (*out).err_data_size)?, data);
            } else {
                let start = if data.is_empty() { std::ptr::null_mut() } else { data.as_mut_ptr() };
                ((*out).err_data, (*out).err_data_size) = (start, data.len());
            }
        }
        if flags & FI_PEEK == 0 {
            contents.entries.pop_front();
            queue.settle(contents);
        }
        Ok(size_of::<fi_eq_err_entry>())
    })
}

/// An error's data is the peer's, and no text.
unsafe extern "C" fn strerror(
    queue: *const fid,
    code: c_int,
    _data: *const c_char,
    buffer: *mut u8,
    len: usize,
) -> *const c_char {
    // SAFETY: the program passes null or a buffer with its length.
    unsafe { cq::strerror(queue, code, std::ptr::null(), buffer, len) }
}

unsafe extern "C" fn write(
    queue: &This,
    event: u32,
    buffer: *const u8,
    len: usize,
    _flags: u64,
) -> isize {
    queue.count(|| {
        // SAFETY: as in `read`.
        let bytes = unsafe { raw::array(buffer, len) }?.to_vec();
        let mut contents = lock(&queue.contents);
        contents.entries.push_back((0, Entry::Written(event, bytes)));
        queue.has_entries.raise();
        Ok(len)
    })
}
