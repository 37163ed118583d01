//! `tagwire unbind`.

use tagwire_driver::host::Host;

use super::name::Name;
use crate::{Outcome, print};

#[derive(clap::Args)]
#[command(
    after_help = "It needs root. The interface comes back down, and without addresses. Of a \
    card that was bound with --vfs, it removes the virtual functions."
)]
pub struct Arguments {
    /// The NIC: 0000:03:00.0, 03:00.0 or the interface that it had
    nic: String,
    /// If it has no readable record, or its driver refuses it, let the kernel pick a driver
    #[arg(long)]
    force: bool,
}

pub fn run(arguments: Arguments) -> Outcome {
    let named = Name::parse(&arguments.nic)?;
    named.only_ip()?;
    let nic = Host::new().find_to_unbind(named.nic)?;
    let was_divided = nic.is_divided();
    nic.unbind(arguments.force)?;
    if !nic.is_nic() {
        return Ok(print(format_args!("{} is gone, and its record is removed", nic.address()))?);
    } else if was_divided {
        return Ok(print(format_args!("the virtual functions of {} are removed", nic.address()))?);
    }
    let driver = nic.driver().unwrap_or_else(|| "no driver".into());
    let interface = nic.interfaces().first().map(|name| format!(" as {name}")).unwrap_or_default();
    Ok(print(format_args!("{} is back with {driver}{interface}", nic.address()))?)
}
