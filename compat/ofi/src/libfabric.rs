//! The calls that a provider makes to the libfabric that loaded it.
//!
//! They are looked up rather than linked, which gives each one's newest version, and so structures
//! of the size that this libfabric expects.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt::Display;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use crate::abi::*;
use crate::errno::{NO_MEMORY, Result};
use crate::info::Info;
use crate::provider;

type Provider = *const fi_provider;
type Text = *const c_char;

struct Library {
    version: unsafe extern "C" fn() -> u32,
    dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    freeinfo: unsafe extern "C" fn(*mut fi_info),
    strerror: unsafe extern "C" fn(c_int) -> Text,
    tostr: unsafe extern "C" fn(*mut c_char, usize, *const u64, c_int) -> Text,
    param_define: unsafe extern "C" fn(Provider, Text, c_int, Text, ...) -> c_int,
    log_enabled: unsafe extern "C" fn(Provider, c_int, c_int) -> c_int,
    log: unsafe extern "C" fn(Provider, c_int, c_int, Text, c_int, Text, ...),
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// # Safety
/// `library` is open, or null for the global scope. `F` is the type of a pointer to the symbol.
pub unsafe fn find<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller promises both.
    unsafe {
        NonNull::new(libc::dlsym(library, name.as_ptr())).map(|it| std::mem::transmute_copy(&it))
    }
}

/// Finds the calls. Nothing else here works until this has.
pub fn load() -> Option<()> {
    // SAFETY: `RTLD_NOLOAD` runs no code, and the types are those of libfabric's headers.
    let found = unsafe {
        let library = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY);
        Library {
            version: find(library, c"fi_version")?,
            dupinfo: find(library, c"fi_dupinfo")?,
            freeinfo: find(library, c"fi_freeinfo")?,
            strerror: find(library, c"fi_strerror")?,
            tostr: find(library, c"fi_tostr_r")?,
            param_define: find(library, c"fi_param_define")?,
            log_enabled: find(library, c"fi_log_enabled")?,
            log: find(library, c"fi_log")?,
        }
    };
    // The handle stays open, so a second call finds the same functions.
    LIBRARY.get_or_init(|| found);
    Some(())
}

fn library() -> &'static Library {
    LIBRARY.get().expect("libfabric calls `fi_prov_ini` first")
}

fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "")).unwrap_or_default()
}

/// The library's version, which decides how long its structures are.
pub fn library_version() -> u32 {
    // SAFETY: it has no requirements.
    unsafe { (library().version)() }
}

/// Whether the process has an MPI library.
pub fn has_mpi() -> bool {
    // An interpreter may have loaded it outside the global scope.
    const LIBRARIES: [&CStr; 3] = [c"libmpi.so.40", c"libmpi.so.12", c"libmpich.so.12"];
    // SAFETY: `RTLD_NOLOAD` runs no code, and only a handle that it gave is closed.
    let is_loaded = |name: &&CStr| unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOLOAD | libc::RTLD_LAZY);
        !library.is_null() && libc::dlclose(library) == 0
    };
    // SAFETY: the name is a string.
    let is_global = unsafe { !libc::dlsym(libc::RTLD_DEFAULT, c"PMPI_Init".as_ptr()).is_null() };
    is_global || LIBRARIES.iter().any(is_loaded)
}

/// The static text for an error code.
pub fn strerror(code: c_int) -> *const c_char {
    // SAFETY: it takes any number.
    unsafe { (library().strerror)(code) }
}

/// The names of the bits of a set of capabilities, flags or orders, as `kind` says.
pub fn names_of(bits: u64, kind: c_int) -> String {
    let mut room = [0u8; 1024];
    // SAFETY: those three kinds take a word, and it writes no more than the room.
    unsafe { (library().tostr)(room.as_mut_ptr().cast(), room.len() - 1, &bits, kind) };
    let names = CStr::from_bytes_until_nul(&room).unwrap_or_default().to_string_lossy();
    if names.is_empty() { format!("{bits:#x}") } else { names.into_owned() }
}

/// Has `fi_info -e` list `FI_TAGWIRE_<name>`.
pub fn define_variable(name: &str, help: impl Display) {
    let (name, help, define) = (c_string(name), c_string(help), library().param_define);
    // SAFETY: it copies both strings, and the format takes one.
    unsafe {
        define(provider::get(), name.as_ptr(), FI_PARAM_STRING, c"%s".as_ptr(), help.as_ptr());
    }
}

/// Writes to the log that `FI_LOG_LEVEL` turns on.
pub fn log(level: c_int, message: impl Display) {
    let (Library { log_enabled, log, .. }, provider) = (library(), provider::get());
    // SAFETY: the provider is static, and the format takes one string.
    unsafe {
        if log_enabled(provider, level, FI_LOG_CORE) != 0 {
            let (message, place) = (c_string(message), c"tagwire".as_ptr());
            log(provider, level, FI_LOG_CORE, place, 0, c"%s\n".as_ptr(), message.as_ptr());
        }
    }
}

/// A list of `fi_info`s that libfabric allocated.
pub struct InfoList(*mut fi_info);

// SAFETY: it owns plain memory, which only a mutable borrow changes.
unsafe impl Send for InfoList {}
// SAFETY: the same.
unsafe impl Sync for InfoList {}

impl InfoList {
    /// A list of one copy.
    pub fn copy_of(info: &Info) -> Result<Self> {
        // SAFETY: an `Info` is a valid `fi_info`.
        let copy = unsafe { (library().dupinfo)(ptr::from_ref(info).cast()) };
        NO_MEMORY.unless(!copy.is_null()).map(|()| Self(copy))
    }

    /// A copy of the first, for a request with this handle from the caller with this name.
    pub fn for_request(&self, handle: *mut fid, caller: &[u8]) -> Result<Self> {
        // SAFETY: the lists are ours, and what an info points at came from `malloc`.
        unsafe {
            let copy = Self::copy_of(self.0.cast::<Info>().as_ref().ok_or(NO_MEMORY)?)?;
            let info = &mut *copy.0;
            libc::free(std::mem::replace(&mut info.dest_addr, allocated(caller)?));
            (info.handle, info.dest_addrlen) = (handle, caller.len());
            Ok(copy)
        }
    }

    /// Where the first is, for C.
    pub fn address(&self) -> usize {
        self.0.expose_provenance()
    }

    pub fn new() -> Self {
        Self(ptr::null_mut())
    }

    /// Puts a zeroed info, with all five of its attribute structures, at the front.
    pub fn prepend(&mut self) -> Result<&mut fi_info> {
        // SAFETY: null asks for a new one, which is ours.
        let info = unsafe { (library().dupinfo)(ptr::null()).as_mut() }.ok_or(NO_MEMORY)?;
        info.next = std::mem::replace(&mut self.0, info);
        Ok(info)
    }

    pub fn into_raw(self) -> *mut fi_info {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for InfoList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and may be empty.
        unsafe { (library().freeinfo)(self.0) }
    }
}

/// A copy that `fi_freeinfo` can free, with a NUL after it.
pub fn allocated<T>(bytes: &[u8]) -> Result<*mut T> {
    // SAFETY: the new memory is longer than `bytes`.
    unsafe {
        let copy = NonNull::new(libc::calloc(bytes.len() + 1, 1)).ok_or(NO_MEMORY)?.as_ptr();
        ptr::copy_nonoverlapping(bytes.as_ptr(), copy.cast(), bytes.len());
        Ok(copy.cast())
    }
}
