//! `tagwire serve`.

use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tagwire_driver::DeviceSpec;
use tagwire_driver::net::carrier::service::{Guests, Service};
use tagwire_os::signal::{Signal, Signals};

use crate::accounts::{group_id, user_id};
use crate::{Outcome, print};

const NOTES: &str = "\
While it runs, an endpoint whose device is this NIC, or `auto`, goes through it. It prints one line \
when it is ready, and ends on SIGINT, SIGTERM or SIGHUP. Endpoints trust only a service of root's \
or of their own user.

Example:
  sudo tagwire serve vfio:03:00.0,ip=192.0.2.1/24 --group hpc";

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Arguments {
    /// The NIC, with its options: vfio:03:00.0, uio:03:00.0, xdp:eth0, vhost-user:PATH or emu-eth
    device: DeviceSpec,
    /// Admit this user, by name or number; may be repeated [default: whoever runs it]
    #[arg(long, value_parser = user_id)]
    user: Vec<u32>,
    /// Admit the members of this group, by name or number; may be repeated
    #[arg(long, value_parser = group_id)]
    group: Vec<u32>,
    /// Serve only endpoints that name this NIC, and not `auto`
    #[arg(long)]
    no_auto: bool,
}

pub fn run(arguments: Arguments) -> Outcome {
    let guests = Guests { users: arguments.user, groups: arguments.group };
    let stop = Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP])?;
    let service = Service::open(arguments.device, guests, !arguments.no_auto)?;
    print(format_args!("serving {} ({})", service.device(), service.driver()))?;
    tell_systemd()?;
    Ok(service.run(stop.as_fd())?)
}

/// Lets the units that wait for this one start; see sd_notify(3).
fn tell_systemd() -> Outcome {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match socket.as_bytes() {
        [] => return Ok(()),
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&socket),
    };
    let sent = address.and_then(|it| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &it));
    sent.map(drop).map_err(|error| format!("cannot write to NOTIFY_SOCKET: {error}").into())
}
