//! The values of flags. The driver's parsers read them, and clap names the flag in their errors.

pub use tagwire_driver::values::{addresses, count_in, size_in, sizes, time_limit};

use crate::remark;

/// The end of the help of each command that opens an endpoint.
pub const DEVICE_HELP: &str = "\
Devices:
  emu                    The emulated NIC between this host's processes
  udp:IP, udp:INTERFACE  A kernel socket, between any two machines
  xdp:INTERFACE          Any NIC through AF_XDP, while the kernel keeps it
  vfio:BDF, uio:BDF      A PCI NIC, as in vfio:03:00.0,ip=192.0.2.1/24
  auto                   A NIC that is served, a free one that `tagwire bind` set aside, or else emu
  emu-eth                An emulated virtio-net
  vhost-user:PATH        A port of DPDK, Open vSwitch or VPP

Variables:
  TAGWIRE_DEVICE  The device, and its options after commas [default: emu]
  TAGWIRE_LOCAL   off sends this host's own traffic through that device too [default: on]
  TAGWIRE_JOB     A name that peers must share
  TAGWIRE_KEY     The secret that hosts share, in place of the file; see `tagwire key`
  TAGWIRE_STATS   on prints an endpoint's counters at its end [default: off]
  TAGWIRE_LOG     debug logs the choice of device, connections and failures
  The manual's page on configuration has the rest.";

/// Says how a list of sizes was taken, if it could be one number.
pub fn explain_doubt(sizes: &[usize]) {
    let list = sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    if tagwire_driver::values::could_be_one_size(&list) {
        remark(format_args!(
            "taking {list} as {} sizes; write one size without commas",
            sizes.len()
        ));
    }
}
