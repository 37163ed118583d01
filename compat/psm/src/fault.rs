//! Errors: their PSM codes, and their way to the program's error handler.

use std::ffi::{CString, c_char};
use std::fmt::Display;

use tagwire::{Cause, Error};
use tagwire_compat::explain;

use crate::abi::{Code, ERRSTRING_MAXLEN};
use crate::handle::{EpHandle, EpPointer};

pub type Outcome<T = Code> = Result<T, Fault>;

/// An error that the handler has yet to hear of. It is boxed to keep an [`Outcome`] in registers.
#[derive(Debug)]
pub struct Fault(Box<Token>);

/// What a `psm2_error_token_t` points to.
#[derive(Debug)]
pub struct Token {
    code: Code,
    message: String,
    /// The code alone would leave a user in the dark, so the message is printed if no handler will.
    needs_explaining: bool,
    /// The default handler ends the process for it.
    is_fatal: bool,
}

pub type HandlerFn = extern "C" fn(EpPointer, Code, *const c_char, &Token) -> Code;

#[derive(Clone, Copy)]
pub enum Handler {
    /// Errors are only returned.
    None,
    /// The library's own, which prints the error and ends the process if that is fatal.
    Default,
    Custom(HandlerFn),
}

impl Fault {
    #[cold]
    #[inline(never)]
    pub fn new(code: Code, message: impl Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Token { code, message, needs_explaining: false, is_fatal: true }))
    }

    #[cold]
    pub fn parameter(message: impl Display) -> Self {
        Self::new(Code::PARAM_ERR, message)
    }

    #[cold]
    pub fn null(argument: &str) -> Self {
        Self::parameter(format_args!("{argument} is null"))
    }

    #[cold]
    pub fn stale_request() -> Self {
        Self::parameter("the request is invalid, or has been completed already")
    }

    #[must_use]
    pub fn explained(mut self, needs_explaining: bool) -> Self {
        self.0.needs_explaining = needs_explaining;
        self
    }

    /// For news that no call of the program's has failed for.
    #[must_use]
    pub fn survivable(mut self) -> Self {
        self.0.is_fatal = false;
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    /// Calls `handler`, and gives the code that the failed call is to return.
    pub fn deliver(self, ep: EpHandle, handler: Handler) -> Code {
        let token = &*self.0;
        match handler {
            Handler::None => {
                if token.needs_explaining && crate::variables::explains_errors() {
                    explain(&token.message);
                }
                token.code
            }
            Handler::Default => token.handle_by_default(),
            Handler::Custom(handler) => {
                let bytes = token.message.bytes().filter(|&byte| byte != 0);
                let text = CString::new(bytes.take(ERRSTRING_MAXLEN - 1).collect::<Vec<_>>());
                handler(ep.pointer(), token.code, text.unwrap_or_default().as_ptr(), token)
            }
        }
    }
}

impl Token {
    /// What PSM's own handler is defined to do.
    pub fn handle_by_default(&self) -> Code {
        explain(&self.message);
        if !self.is_fatal {
            self.code
        } else if self.code == Code::INTERNAL_ERR {
            std::process::abort()
        } else {
            std::process::exit(255)
        }
    }
}

/// The code for an operation that failed.
pub fn code_of(error: Error) -> Code {
    match error {
        Error::Peer { cause: Cause::Device | Cause::Service, .. } => Code::EP_DEVICE_FAILURE,
        Error::Peer { .. } | Error::Withdrawn => Code::EPID_NETWORK_ERROR,
        Error::Truncated { .. } => Code::MQ_TRUNCATION,
        Error::Cancelled => Code::OK,
        Error::Timeout => Code::TIMEOUT,
        Error::Closed => Code::EP_WAS_CLOSED,
        Error::Limit { .. } | Error::Invalid(_) | Error::UnknownHandler(_) => Code::PARAM_ERR,
        Error::Os(_) => Code::EP_NO_RESOURCES,
        _ => Code::INTERNAL_ERR,
    }
}

/// The code for a connection that could not be made.
pub fn connect_code_of(error: Error) -> Code {
    match error {
        Error::Peer { cause, .. } => match cause {
            Cause::Silent => Code::TIMEOUT,
            Cause::OtherUser
            | Cause::OtherKey
            | Cause::SecurityOffHere
            | Cause::SecurityOffThere => Code::EPID_INVALID_UUID_KEY,
            Cause::Version { .. } => Code::EPID_INVALID_VERSION,
            Cause::Protocol => Code::EPID_INVALID_CONNECT,
            Cause::Device | Cause::Service => Code::EP_DEVICE_FAILURE,
            Cause::Os(_) => Code::EP_NO_RESOURCES,
            _ => Code::EPID_UNREACHABLE,
        },
        other => code_of(other),
    }
}
