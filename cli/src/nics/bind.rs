//! `tagwire bind`.

use tagwire_driver::host::{
    ASPM_IS_ON, Access, BindOptions, Function, Host, InterfaceAddress, is_link_local,
};

use super::name::Name;
use crate::accounts::user_id;
use crate::values::count_in;
use crate::{Outcome, print};

const NOTES: &str = "\
It needs root. The kernel has no interface for the NIC until `tagwire unbind` or a reboot. With \
--vfs it keeps the NIC, and loses the link for a few seconds.

Examples:
  sudo tagwire bind eth1 --ip 192.0.2.1/24 --user \"$USER\"
  sudo tagwire bind eth1 --vfs 7 --ip 192.0.2.11/24 --user \"$USER\"";

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Arguments {
    /// The NIC: 0000:03:00.0, 03:00.0, its interface, or vfio:03:00.0,ip=192.0.2.1/24
    nic: String,
    /// Its address, as 192.0.2.1/24 or 2001:db8::1/64 [default: the one that it has now]
    #[arg(long, value_name = "ADDRESS/PREFIX")]
    ip: Option<InterfaceAddress>,
    /// Leave an Intel 82576 to Linux, and set aside N virtual functions of it, one for each
    /// process. They get consecutive addresses from --ip on
    #[arg(long, value_name = "N", conflicts_with_all = ["uio", "force"], allow_negative_numbers = true)]
    #[arg(value_parser = count_in(1..=usize::from(u16::MAX)))]
    vfs: Option<usize>,
    /// Use UIO, for a machine without an IOMMU. The NIC can then write anywhere in memory
    #[arg(long)]
    uio: bool,
    /// Let this user, by name or number, open it without privileges
    #[arg(long, conflicts_with = "uio", value_parser = user_id)]
    user: Option<u32>,
    /// Take it even if it is up, carries a route, has virtual functions that `bind` did not make, or is
    /// in another network namespace
    #[arg(long)]
    force: bool,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0} contradicts the NIC's name; leave one of them out")]
    Contradiction(&'static str),
    #[error("--user needs VFIO: whoever drives a NIC through UIO can reach all memory")]
    UserWithUio,
    #[error("--vfs needs the first function's address, as in --ip 192.0.2.11/24")]
    NoFirstAddress,
}

pub fn run(arguments: Arguments) -> Outcome {
    let named = Name::parse(&arguments.nic)?;
    let ip = named.only_ip()?;
    if arguments.uio && named.access == Some(Access::Vfio) {
        return Err(Error::Contradiction("--uio").into());
    } else if arguments.ip.zip(ip).is_some_and(|(flag, option)| flag != option) {
        return Err(Error::Contradiction("--ip").into());
    }
    if let Some(count) = arguments.vfs {
        if named.access == Some(Access::Uio) {
            return Err(Error::Contradiction("--vfs").into());
        }
        let first = arguments.ip.or(ip).ok_or(Error::NoFirstAddress)?;
        return divide(&Host::new().find(named.nic)?, count, first, arguments.user);
    }
    let nic = Host::new().find(named.nic)?;
    let mut options = BindOptions::default();
    options.access = if arguments.uio { Access::Uio } else { named.access.unwrap_or_default() };
    if arguments.user.is_some() && options.access == Access::Uio {
        return Err(Error::UserWithUio.into());
    }
    options.ip = arguments.ip.or(ip).or_else(|| present_address(&nic));
    options.force = arguments.force;
    let record = nic.bind(&options)?;
    arguments.user.map_or(Ok(()), |user| nic.hand_to(user))?;

    print(format_args!("{} is set aside as {}", nic.address(), record.device()))?;
    if record.ip.is_none() {
        print("It has no IP address; run this again with --ip to give it one.")?;
    }
    if !nic.keep_link_awake() {
        print(format_args!("Warning: {ASPM_IS_ON}."))?;
    }
    say_if_not_ready(&nic, options.access)
}

fn divide(card: &Function, count: usize, first: InterfaceAddress, user: Option<u32>) -> Outcome {
    let mut taken = Vec::new();
    for interface in tagwire_os::udp::interfaces()? {
        taken.extend(interface.addresses.iter().map(|&(ip, _)| (ip, interface.name.clone())));
    }
    for record in card.bind_functions(count, first, &taken, user)? {
        print(format_args!("{} is set aside as {}", record.address, record.device()))?;
    }
    // What keeps one from working keeps them all.
    card.virtual_functions()
        .first()
        .map_or(Ok(()), |function| say_if_not_ready(function, Access::Vfio))
}

fn say_if_not_ready(nic: &Function, access: Access) -> Outcome {
    if let Err(error) = nic.examine(access, &mut Default::default()) {
        print(format_args!("It is not ready yet: {error}"))?;
    }
    Ok(())
}

fn present_address(nic: &Function) -> Option<InterfaceAddress> {
    let names = nic.interfaces();
    let interfaces = tagwire_os::udp::interfaces().ok()?;
    let own =
        interfaces.into_iter().filter(|it| names.contains(&it.name)).flat_map(|it| it.addresses);
    // Every interface that is up has a link-local address, which nobody chose.
    own.filter(|&(ip, _)| !is_link_local(ip))
        .find_map(|(ip, prefix)| InterfaceAddress::new(ip, prefix))
}
