//! The files of a card that is not there. A signal handler may call all but [`matching`].
//!
//! # Safety
//! Each function's `path` or `pattern` must be null or a C string.

use std::ffi::{CStr, c_char, c_int};

const OMNI_PATH: &CStr = c"/dev/hfi1_0";
const OMNI_PATH_STATE: &CStr = c"/sys/class/infiniband/hfi1_0/ports/1/state";
const INFINIPATH: &CStr = c"/dev/ipath";
const INFINIPATH_STATE: &CStr = c"/sys/class/infiniband/qib0/ports/1/state";
const ACTIVE: &[u8] = b"4: ACTIVE\n";

/// How a pattern must begin, and the file that it may then find. So `/dev/*` finds nothing new.
const PATTERNS: [(&[u8], &CStr); 4] = [
    (b"/dev/hfi", OMNI_PATH),
    (b"/dev/ipath", INFINIPATH),
    (b"/sys/class/infiniband/hfi1", OMNI_PATH_STATE),
    (b"/sys/class/infiniband/qib", INFINIPATH_STATE),
];

unsafe fn text<'a>(path: *const c_char) -> &'a CStr {
    // SAFETY: the caller's promise.
    if path.is_null() { c"" } else { unsafe { CStr::from_ptr(path) } }
}

pub unsafe fn is_state(path: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    [OMNI_PATH_STATE, INFINIPATH_STATE].contains(&unsafe { text(path) })
}

/// For one of the card's files, a real one of the same type and rights. Any other is itself.
pub unsafe fn stand_in(path: *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe {
        if [OMNI_PATH, INFINIPATH].contains(&text(path)) {
            c"/dev/null".as_ptr()
        } else if is_state(path) {
            c"/proc/self/status".as_ptr()
        } else {
            path
        }
    }
}

/// The card's file that a `glob` is to find.
pub unsafe fn matching(pattern: *const c_char) -> Option<&'static CStr> {
    // SAFETY: the caller's promise, and a null pattern begins with none of these.
    let matches = |(start, file): &(&[u8], &CStr)| unsafe {
        text(pattern).to_bytes().starts_with(start)
            && libc::fnmatch(pattern, file.as_ptr(), libc::FNM_PATHNAME) == 0
    };
    PATTERNS.into_iter().find(matches).map(|(_, file)| file)
}

/// Opens a port's `state`, as `open` would.
pub fn open_state(flags: c_int) -> c_int {
    let flags = if flags & libc::O_CLOEXEC == 0 { 0 } else { libc::MFD_CLOEXEC };
    // SAFETY: the name is a C string, the bytes have that length, and the descriptor is ours.
    unsafe {
        let file = libc::memfd_create(c"state".as_ptr(), flags);
        if file >= 0 && libc::pwrite(file, ACTIVE.as_ptr().cast(), ACTIVE.len(), 0) < 0 {
            libc::close(file);
            return -1;
        }
        file
    }
}
