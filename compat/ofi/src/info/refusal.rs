//! Telling the user which hint could not be met.
//!
//! Programs try one set of hints after another, so a refusal is no failure yet. It is logged at
//! once, and printed at the end if the program chose this provider and never came to use it.

use std::sync::Mutex;

use tagwire_compat::lock;

use super::offer::Refusal;
use crate::abi::FI_LOG_INFO;
use crate::{libfabric, provider};

enum Outcome {
    /// The last refusal, if there was one.
    Asking(Option<String>),
    Used,
}

static OUTCOME: Mutex<Outcome> = Mutex::new(Outcome::Asking(None));

/// `provider` is the one that the hints name.
pub fn note(refusal: Refusal, provider: Option<&str>) {
    libfabric::log(FI_LOG_INFO, refusal);
    let names = [provider.map(str::to_owned), std::env::var("FI_PROVIDER").ok()];
    let is_chosen = names.iter().flatten().any(|it| it.eq_ignore_ascii_case(provider::NAME));
    if let Outcome::Asking(last) = &mut *lock(&OUTCOME)
        && is_chosen
    {
        *last = Some(refusal.to_string());
    }
}

pub fn note_use() {
    *lock(&OUTCOME) = Outcome::Used;
}

/// libfabric calls this as it ends.
pub extern "C" fn explain() {
    // In a forked child, a thread that is gone may hold the lock.
    if let Ok(Outcome::Asking(Some(last))) = OUTCOME.try_lock().as_deref() {
        tagwire_compat::explain(format_args!("the libfabric provider {last}"));
    }
}
