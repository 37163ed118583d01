use rustix::io::Errno;

/// A failed system call, and what it was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot {action}: {errno}{}", remedy(*errno))]
pub struct OsError {
    action: &'static str,
    errno: Errno,
}

impl OsError {
    /// `action` completes the sentence "cannot ...".
    #[doc(hidden)]
    pub fn new(action: &'static str, errno: Errno) -> Self {
        Self { action, errno }
    }

    /// A failed allocation.
    #[doc(hidden)]
    pub fn out_of_memory(action: &'static str) -> Self {
        Self::new(action, Errno::NOMEM)
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> std::io::ErrorKind {
        self.errno.kind()
    }

    /// The kernel's error number.
    #[doc(hidden)]
    pub fn errno(&self) -> Errno {
        self.errno
    }
}

impl From<OsError> for std::io::Error {
    fn from(error: OsError) -> Self {
        Self::new(error.kind(), error)
    }
}

fn remedy(errno: Errno) -> &'static str {
    match errno {
        Errno::MFILE | Errno::TOOMANYREFS => "; raise the descriptor limit (ulimit -n)",
        Errno::FBIG => "; raise the file size limit (ulimit -f)",
        Errno::NOMEM => "; free memory, or raise ulimit -v, ulimit -l or vm.max_map_count",
        // From a new thread, or from mapping memory in a program that locks it all.
        Errno::AGAIN => "; raise ulimit -u, ulimit -v or ulimit -l",
        _ => "",
    }
}

/// Names the purpose of a system call in its error.
pub trait Attempt<T> {
    /// `action` completes the sentence "cannot ...".
    fn to(self, action: &'static str) -> Result<T, OsError>;
}

impl<T> Attempt<T> for Result<T, Errno> {
    fn to(self, action: &'static str) -> Result<T, OsError> {
        self.map_err(|errno| OsError::new(action, errno))
    }
}

impl<T> Attempt<T> for std::io::Result<T> {
    fn to(self, action: &'static str) -> Result<T, OsError> {
        self.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL)).to(action)
    }
}
