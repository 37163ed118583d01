//! PMIx, as Open MPI's `mpirun` and `srun --mpi=pmix` offer it. Its wire format is private to its
//! library, which is therefore loaded when it is needed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use libloading::Library;

use super::{JoinError, Launcher};

const LIBRARY: &str = "libpmix.so.2";
const ADDRESS: &CStr = c"tagwire.address";
const JOB_SIZE: &CStr = c"pmix.job.size";
const ANY_RANK: u32 = u32::MAX - 1;
const GLOBAL: u8 = 3;
const STRING: u16 = 3;
const UINT32: u16 = 14;

/// `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    string: *mut c_char,
    uint32: u32,
    largest: [u64; 3],
}

/// An array of `pmix_info_t`. This code passes none.
type Info = *const c_void;

struct Calls {
    init: unsafe extern "C" fn(*mut Process, Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Process, usize, Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Process, *const c_char, Info, usize, *mut *mut Value) -> c_int,
    finalize: unsafe extern "C" fn(Info, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

unsafe extern "C" {
    fn free(memory: *mut c_void);
}

impl Calls {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the library of this name is PMIx, whose standard gives these functions these
        // types. It is never unloaded, so the pointers stay valid.
        unsafe {
            let library = Box::leak(Box::new(Library::new(LIBRARY)?));
            Ok(Self {
                init: *library.get(b"PMIx_Init\0")?,
                put: *library.get(b"PMIx_Put\0")?,
                commit: *library.get(b"PMIx_Commit\0")?,
                fence: *library.get(b"PMIx_Fence\0")?,
                get: *library.get(b"PMIx_Get\0")?,
                finalize: *library.get(b"PMIx_Finalize\0")?,
                error_string: *library.get(b"PMIx_Error_string\0")?,
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<(), JoinError> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(JoinError::launcher(format!("{call} failed: {}", cause.to_string_lossy())))
    }
}

pub struct Client {
    calls: Calls,
    own: Process,
    size: u32,
}

impl Client {
    pub fn open() -> Result<Self, JoinError> {
        let calls = Calls::load().map_err(|error| {
            let remedy = "install it, or put the launcher's own on LD_LIBRARY_PATH";
            JoinError::launcher(format!("it needs {LIBRARY} ({error}); {remedy}"))
        })?;
        let mut own = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills in `own`, which has the layout that it expects.
        calls.check("PMIx_Init", unsafe { (calls.init)(&mut own, null(), 0) })?;
        let mut client = Self { calls, own, size: 0 };
        // SAFETY: a value of that kind has that field.
        client.size = unsafe { client.get(ANY_RANK, JOB_SIZE, UINT32)?.uint32 };
        Ok(client)
    }

    /// The data of a value of this kind. What it points to is the caller's to free.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<Data, JoinError> {
        let (owner, mut found) = (Process { rank, ..self.own }, null_mut());
        // SAFETY: all pointers are valid for the call.
        let status = unsafe { (self.calls.get)(&owner, key.as_ptr(), null(), 0, &mut found) };
        self.calls.check("PMIx_Get", status)?;
        // SAFETY: on success the library has allocated a value with `malloc`, and given it to us.
        let value = (!found.is_null()).then(|| unsafe {
            let value = found.read();
            free(found.cast());
            value
        });
        let data = value.filter(|value| value.kind == kind).map(|value| value.data);
        data.ok_or_else(|| JoinError::launcher(format!("its {key:?} is of the wrong type")))
    }
}

impl Launcher for Client {
    fn place(&self) -> (u32, u32) {
        (self.own.rank, self.size)
    }

    fn publish(&mut self, address: &str) -> Result<(), JoinError> {
        let (calls, address) = (&self.calls, CString::new(address).expect("an address is text"));
        let mut value = Value { kind: STRING, data: Data { largest: [0; 3] } };
        value.data.string = address.as_ptr().cast_mut();
        // SAFETY: `put` only copies the value and its string, and no processes stand for all.
        unsafe {
            calls.check("PMIx_Put", (calls.put)(GLOBAL, ADDRESS.as_ptr(), &mut value))?;
            calls.check("PMIx_Commit", (calls.commit)())?;
            calls.check("PMIx_Fence", (calls.fence)(null(), 0, null(), 0))
        }
    }

    fn look_up(&mut self, rank: u32) -> Result<String, JoinError> {
        let data = self.get(rank, ADDRESS, STRING)?;
        // SAFETY: a value of that kind has null or a string from `malloc`, which is now ours.
        unsafe {
            let text = (!data.string.is_null()).then(|| CStr::from_ptr(data.string));
            let text = text.unwrap_or_default().to_string_lossy().into_owned();
            free(data.string.cast());
            Ok(text)
        }
    }

    fn finish(&mut self) -> Result<(), JoinError> {
        // SAFETY: it takes no pointers but the null one.
        self.calls.check("PMIx_Finalize", unsafe { (self.calls.finalize)(null(), 0) })
    }
}
