//! PSM2 and its predecessor PSM, on Tagwire.
//!
//! `scripts/install` links this archive twice: `libpsm2.so.2` exports its `psm2_` functions, and
//! `libpsm_infinipath.so.1` its `psm_` ones. Those are in `exports`, and the other modules hold
//! the little state that PSM has and Tagwire lacks.

mod abi;
mod endpoint;
mod epid;
mod exports;
mod fault;
mod fork;
mod handle;
mod library;
mod peers;
mod variables;
