//! `librdmacm`.

mod address;
mod connect;
mod endpoint;
mod event;
mod id;
mod parameters;
mod shared;
