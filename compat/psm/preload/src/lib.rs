//! The library that `tagwire exec --psm` preloads.
//!
//! PSM's clients look for a vendor's device files before they call it, and no setting stops that.
//! This answers those looks, under every name that glibc has for them, and passes on every other
//! call unchanged.
#![allow(unsafe_code)]

mod card;

use std::ffi::{CStr, c_char, c_int, c_long, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, FILE, glob_t};

use card::{is_state, open_state, stand_in};

type Path = *const c_char;

/// The definition that ours hides. There is no lock, so that it works after a fork.
fn find_next(name: &str, cache: &AtomicPtr<c_void>) -> *mut c_void {
    if cache.load(Relaxed).is_null() {
        // SAFETY: the name ends with a zero.
        cache.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) }, Relaxed);
    }
    cache.load(Relaxed)
}

/// Defines a function under each name. In its body, `$next` is the one that it hides.
macro_rules! hide {
    ($next:ident: $($name:ident),+ => $arguments:tt -> $result:ty $body:block) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $arguments -> $result {
            const NAME: &str = concat!(stringify!($name), "\0");
            static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
            // A signal handler may make the first call, and must not reach `dlsym`.
            extern "C" fn at_load() {
                find_next(NAME, &NEXT);
            }
            // SAFETY: the section holds pointers to functions that need no arguments.
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: extern "C" fn() = at_load;
            // SAFETY: the C library has a function of this name and type, and the caller's
            // arguments are meant for it.
            unsafe {
                let $next: unsafe extern "C" fn $arguments -> $result =
                    std::mem::transmute::<*mut c_void, _>(find_next(NAME, &NEXT));
                $body
            }
        }
    )+};
}

// Linux passes the optional `mode` where a fixed one would be. It is only handed on.
hide!(next: open, open64 => (path: Path, flags: c_int, mode: c_uint) -> c_int {
    if is_state(path) { open_state(flags) } else { next(stand_in(path), flags, mode) }
});
hide!(next: openat, openat64 => (at: c_int, path: Path, flags: c_int, mode: c_uint) -> c_int {
    if is_state(path) { open_state(flags) } else { next(at, stand_in(path), flags, mode) }
});
// What `_FORTIFY_SOURCE` calls.
hide!(next: __open_2, __open64_2 => (path: Path, flags: c_int) -> c_int {
    if is_state(path) { open_state(flags) } else { next(stand_in(path), flags) }
});
hide!(next: __openat_2, __openat64_2 => (at: c_int, path: Path, flags: c_int) -> c_int {
    if is_state(path) { open_state(flags) } else { next(at, stand_in(path), flags) }
});

hide!(next: fopen, fopen64 => (path: Path, mode: Path) -> *mut FILE {
    if !is_state(path) {
        return next(stand_in(path), mode);
    }
    match open_state(libc::O_CLOEXEC) {
        -1 => null_mut(),
        file => libc::fdopen(file, c"r".as_ptr()),
    }
});

hide!(next: access, eaccess, euidaccess => (path: Path, mode: c_int) -> c_int {
    next(stand_in(path), mode)
});
hide!(next: faccessat => (at: c_int, path: Path, mode: c_int, flags: c_int) -> c_int {
    next(at, stand_in(path), mode, flags)
});

hide!(next: glob, glob64 =>
    (pattern: Path, flags: c_int, on_error: *const c_void, found: *mut glob_t) -> c_int {
    match card::matching(pattern) {
        // The C library builds the result, so that its `globfree` can free it.
        Some(file) => next(CStr::as_ptr(file), flags | libc::GLOB_NOCHECK, on_error, found),
        None => next(pattern, flags, on_error, found),
    }
});

/// Defines a function under each name that makes a system call. glibc has had `stat` and its kin
/// since 2.33 and `__xstat` and its kin until then, so `dlsym` would not find them all.
macro_rules! ask_linux {
    ($($name:ident),+ => $arguments:tt $call:expr) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $arguments -> c_int {
            // SAFETY: the caller's arguments are meant for this call.
            unsafe { $call as c_int }
        }
    )+};
}

/// On a 64-bit processor, every version of glibc's `struct stat` is the kernel's.
///
/// # Safety
/// As for `fstatat`.
unsafe fn status_at(at: c_int, path: Path, status: *mut c_void, flags: c_int) -> c_long {
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_newfstatat, at, stand_in(path), status, flags) }
}

ask_linux!(stat, stat64 => (path: Path, out: *mut c_void) status_at(AT_FDCWD, path, out, 0));
ask_linux!(__xstat, __xstat64 => (_version: c_int, path: Path, out: *mut c_void)
    status_at(AT_FDCWD, path, out, 0));
ask_linux!(lstat, lstat64 => (path: Path, out: *mut c_void)
    status_at(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW));
ask_linux!(__lxstat, __lxstat64 => (_version: c_int, path: Path, out: *mut c_void)
    status_at(AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW));
ask_linux!(fstatat, fstatat64 => (at: c_int, path: Path, out: *mut c_void, flags: c_int)
    status_at(at, path, out, flags));
ask_linux!(__fxstatat, __fxstatat64 =>
    (_version: c_int, at: c_int, path: Path, out: *mut c_void, flags: c_int)
    status_at(at, path, out, flags));
ask_linux!(statx => (at: c_int, path: Path, flags: c_int, mask: c_uint, out: *mut c_void)
    libc::syscall(libc::SYS_statx, at, stand_in(path), flags, mask, out));
