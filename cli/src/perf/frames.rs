//! `tagwire perf frames`: raw Ethernet frames through one or two NICs.

mod latency;
mod lull;
mod numbered;
mod sender;
mod throughput;

use std::time::{Duration, Instant};

use sender::Sender;
use tagwire_driver::frame::{HEADER_LEN, Mac, Nic};

use crate::{Outcome, remark, values};

const NOTES: &str = "\
A DEVICE is vfio:BDF, uio:BDF, xdp:INTERFACE, auto, emu-eth or vhost-user:PATH, with its options \
after commas. The run fails if a frame is damaged, or if none arrives. Lost, repeated and \
reordered frames are only counted.

Examples:
  tagwire perf frames --latency
  tagwire perf frames --tx vfio:03:00.0 --rx vfio:03:00.1";

#[derive(clap::Args)]
#[command(after_help = NOTES, allow_negative_numbers = true)]
pub struct Arguments {
    /// The NIC that sends. With neither --tx nor --rx, both are emulated
    #[arg(long, value_name = "DEVICE")]
    tx: Option<String>,

    /// The NIC that receives and checks
    #[arg(long, value_name = "DEVICE")]
    rx: Option<String>,

    /// How many frames
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = values::count_in(1..=u64::MAX))]
    count: u64,

    /// The bytes in a frame, without its CRC: 60 to 9014
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = values::size_in(60..=9014_u16))]
    size: u16,

    /// The frames for each doorbell: 1 to 4096
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = values::count_in(1..=4096_u16))]
    batch: u16,

    /// The destination [default: the --rx NIC, or else broadcast]
    #[arg(long, value_name = "MAC")]
    to: Option<Mac>,

    /// How long to wait for the link, the first frame, or room to send
    #[arg(long, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = values::time_limit)]
    wait: Duration,

    /// Measure latency: a second thread sends each frame back before the next one goes
    #[arg(long, conflicts_with_all = ["to", "batch"])]
    latency: bool,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Nic(#[from] tagwire_driver::Error),
    #[error("--{0}: {1}")]
    InFlag(&'static str, Box<Self>),
    #[error("frames of this size need the device option mtu={0}")]
    MtuTooSmall(usize),
    #[error("the link is still down after {0:?}")]
    LinkDown(Duration),
    #[error("--latency needs both --tx and --rx, or neither")]
    OneNic,
    #[error("the NIC has sent nothing for {0:?}")]
    Stalled(Duration),
    #[error("no frame arrived, apart from {foreign} from others: are the two NICs linked?")]
    NoneArrived { foreign: u64 },
    #[error("a frame was lost, and --latency needs a link that loses none")]
    Lost,
    #[error("damaged frames arrived: {0}")]
    Damaged(u64),
}

fn private_wire() -> Outcome<String> {
    Ok(format!("emu-eth,mtu=9000,wire=perf-{:x}", tagwire_os::random()?))
}

pub fn run(mut arguments: Arguments) -> Outcome {
    if arguments.tx.is_none() && arguments.rx.is_none() {
        arguments.tx = Some(private_wire()?);
        arguments.rx = arguments.tx.clone();
    }
    let in_flag = |flag| move |error| Error::InFlag(flag, Box::new(error));
    let open = |name: &Option<String>| Ok(name.as_deref().map(Nic::open).transpose()?);
    let mut rx = open(&arguments.rx).map_err(in_flag("rx"))?;
    let mut tx = open(&arguments.tx).map_err(in_flag("tx"))?;
    // Either link may be down until the other NIC is open.
    for (flag, nic) in [("rx", &mut rx), ("tx", &mut tx)] {
        if let Some(nic) = nic {
            prepare(nic, &arguments).map_err(in_flag(flag))?;
            remark(format_args!("{flag}: {} at {}", nic.info().driver, nic.mac()));
        }
    }
    let to = arguments.to.or(rx.as_ref().map(Nic::mac)).unwrap_or(Mac::BROADCAST);
    let sender = tx.map(|nic| Sender::new(nic, to, &arguments));
    let damaged = if arguments.latency {
        let (sender, mirror) = sender.zip(rx).ok_or(Error::OneNic)?;
        latency::measure(sender, mirror, &arguments)?
    } else {
        throughput::measure(sender, rx, &arguments)?
    };
    if damaged > 0 { Err(Error::Damaged(damaged).into()) } else { Ok(()) }
}

fn prepare(nic: &mut Nic, arguments: &Arguments) -> Result<(), Error> {
    let needed = usize::from(arguments.size) - HEADER_LEN;
    if needed > nic.mtu() {
        return Err(Error::MtuTooSmall(needed));
    }
    let start = Instant::now();
    while !nic.link()?.up {
        if start.elapsed() > arguments.wait {
            return Err(Error::LinkDown(arguments.wait));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
