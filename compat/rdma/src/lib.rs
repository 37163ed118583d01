//! `librdmacm` and `libibverbs` on Tagwire's connection manager.
//!
//! One library has both names, since the two share their objects. It only translates:
//!
//! | Here | In [`tagwire::connection`] |
//! |---|---|
//! | `rdma_cm_id` | a listener, a request or a connection |
//! | `rdma_event_channel`, `ibv_comp_channel` | an event channel |
//! | `ibv_pd`, `ibv_mr` | a domain, and its regions |
//! | `ibv_qp`, `ibv_cq` | a queue pair, and a completion queue |
//! | `ibv_srq` | a shared receive queue |
//! | a LID, an asynchronous event | a local id, an alert |
//!
//! A pointer that the C interface requires to be valid or null is an `Option` of a reference.

// Nearly every file exports functions, which counts as unsafe.
#![allow(unsafe_code)]

mod abi;
mod call;
mod cm;
mod providers;
mod unsupported;
mod verbs;
