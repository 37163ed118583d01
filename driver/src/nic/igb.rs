//! The Intel 82576, which Linux drives with `igb`. Up to 16 queues, with advanced descriptors.

use super::intel::registers::*;
use super::intel::ring::TX_DEXT;
use super::intel::{self, CRC_LEN, Chip, TCP_CHECKSUM, phy};
use crate::Error;
use crate::bus::Bus;
use crate::frame::checksum::ChecksumRequest;
use crate::frame::{HEADER_LEN, NicConfig};

const STATUS_LAN_ID_SHIFT: u32 = 2;
const CTRL_EXT_LINK_MODE: u32 = 0b11 << 22;

const GPIE: usize = 0x1514;
const GPIE_NSICR: u32 = 1 << 0;
const GPIE_MULTIPLE_MSIX: u32 = 1 << 4;
const GPIE_EIAME: u32 = 1 << 30;
const GPIE_PBA_SUPPORT: u32 = 1 << 31;
const EIMS: usize = 0x1524;
const EIMC: usize = 0x1528;
pub(super) const EIAC: usize = 0x152c;
pub(super) const EIAM: usize = 0x1530;
const EICR: usize = 0x1580;
pub(super) const VECTOR_0: u32 = 1 << 0;
pub(super) const IVAR: usize = 0x1700;
pub(super) const IVAR_VALID: u32 = 1 << 7;

// Offsets within a receive ring's block.
const SRRCTL: usize = 0x0c;
const SRRCTL_ONE_BUFFER: u32 = 1 << 25;
const SRRCTL_DROP_EN: u32 = 1 << 31;
const RQDPC: usize = 0x30;

const DCTL_ENABLE: u32 = 1 << 25;
/// Fetch descriptors when the chip has under 8 and we have 1.
const DCTL_PREFETCH: u32 = 8 | 1 << 8;
/// Write each descriptor back at once.
const RXDCTL_WTHRESH_1: u32 = 1 << 16;

const RLPML: usize = 0x5004;
const RFCTL_IPV6_EX_DIS: u32 = 1 << 16;

const MRQC: usize = 0x5818;
const MRQC_RSS: u32 = 0b010;
/// Hash IPv4 and IPv6 addresses, with TCP and UDP ports where there are some.
const MRQC_FIELDS: u32 = 0b1111_0011 << 16;
const RETA: usize = 0x5c00;
const RSSRK: usize = 0x5c80;

const SWSM: usize = 0x5b50;
const SWSM_SMBI: u32 = 1 << 0;
const SWSM_SWESMBI: u32 = 1 << 1;
const SW_FW_SYNC: usize = 0x5b5c;
const SW_PHY_SM0: u32 = 1 << 1;
const FIRMWARE_SHIFT: u32 = 16;

const DTYP_CONTEXT: u64 = 2 << 20;
const DTYP_DATA: u64 = 3 << 20;
const PAYLEN_SHIFT: u32 = 46;
const MACLEN_SHIFT: u32 = 9;
const TUCMD_IPV4: u64 = 1 << 10;
const TUCMD_TCP: u64 = 1 << 11;

pub(crate) struct Igb;

impl Chip for Igb {
    const NAME: &'static str = "igb";
    const MAX_QUEUES: usize = 16;

    fn buffer_len(frame_len: usize) -> usize {
        frame_len.next_multiple_of(1024).max(2048)
    }

    fn reset(bus: &mut impl Bus) -> Result<(), Error> {
        bus.modify(CTRL, 0, CTRL_RST);
        Ok(())
    }

    fn prepare(bus: &mut impl Bus) -> Result<(), Error> {
        if bus.get(CTRL_EXT) & CTRL_EXT_LINK_MODE != 0 {
            return Err(Error::Unsupported("a SerDes or SGMII link; only the built-in copper PHY"));
        }
        bus.set(EIMC, u32::MAX);
        // An erratum: the receiver must not parse IPv6 extension headers.
        bus.modify(RFCTL, 0, RFCTL_IPV6_EX_DIS);
        // Only a port's own driver sets this bit, so if it is set now, its owner has died.
        let ours = SW_PHY_SM0 << (bus.status()? >> STATUS_LAN_ID_SHIFT & 1);
        bus.wait_for("get its PHY from its firmware", 3 * PATIENCE, |bus| {
            let claim = |held| (held & ours << FIRMWARE_SHIFT == 0).then_some(held | ours);
            update_ownership(bus, claim).transpose()
        })??;
        let powered = phy::power_up(bus);
        update_ownership(bus, |held| Some(held & !ours)).and(powered)
    }

    fn start<B: Bus>(
        bus: &mut B,
        config: &NicConfig,
        install: impl Fn(&mut B, usize),
    ) -> Result<(), Error> {
        // The interrupt clears its cause and masks itself, so one wake-up costs one.
        bus.set(GPIE, GPIE_NSICR | GPIE_MULTIPLE_MSIX | GPIE_EIAME | GPIE_PBA_SUPPORT);
        bus.set(EIAC, VECTOR_0);
        bus.set(EIAM, VECTOR_0);

        let frame_len = config.max_frame_len() + CRC_LEN;
        bus.set(RLPML, frame_len as u32);
        if config.queues > 1 {
            spread_flows(bus, config.queues);
        }
        for queue in 0..config.queues {
            // Queue 0 comes out of a reset enabled, and a ring may only move while it is not.
            disable_queue(bus, queue);
            install(bus, queue);
            size_buffers(bus, queue, frame_len, config.queues > 1);
            // Each register serves queue n in its first byte, and queue n + 8 in its third.
            bus.modify(IVAR + 4 * (queue % 8), 0, IVAR_VALID << (16 * (queue / 8)));
        }
        intel::enable(bus, config, 0);
        (0..config.queues).try_for_each(|queue| enable_queue(bus, queue))
    }

    #[inline]
    fn data_descriptor(len: usize) -> u64 {
        DTYP_DATA | len as u64 | (len as u64) << PAYLEN_SHIFT
    }

    #[inline]
    fn context_descriptor(request: ChecksumRequest, frame: &[u8]) -> [u64; 2] {
        let is_tagged = frame[12..14] == [0x81, 0x00];
        let ip = if is_tagged { HEADER_LEN + 4 } else { HEADER_LEN };
        let version = if frame[ip] >> 4 == 4 { TUCMD_IPV4 } else { 0 };
        let protocol = if request.offset == TCP_CHECKSUM { TUCMD_TCP } else { 0 };
        let lengths = ip << MACLEN_SHIFT | (request.start - ip);
        [lengths as u64, TX_DEXT | DTYP_CONTEXT | version | protocol]
    }

    fn set_interrupt(bus: &mut impl Bus, on: bool) {
        if on {
            bus.set(EICR, VECTOR_0);
        }
        bus.set(if on { EIMS } else { EIMC }, VECTOR_0);
    }

    fn take_drops(bus: &mut impl Bus, queue: usize) -> u32 {
        bus.get(rx_block(queue) + RQDPC)
    }
}

pub(super) fn disable_queue(bus: &mut impl Bus, queue: usize) {
    bus.set(rx_block(queue) + DCTL, 0);
    bus.set(tx_block(queue) + DCTL, 0);
}

/// A full ring among `others` must drop its frames, or it would hold up theirs.
pub(super) fn size_buffers(bus: &mut impl Bus, queue: usize, frame_len: usize, others: bool) {
    let (kib, drop) = (Igb::buffer_len(frame_len) / 1024, if others { SRRCTL_DROP_EN } else { 0 });
    bus.set(rx_block(queue) + SRRCTL, SRRCTL_ONE_BUFFER | drop | kib as u32);
}

/// A ring ignores its tail register until it reads back as enabled.
pub(super) fn enable_queue(bus: &mut impl Bus, queue: usize) -> Result<(), Error> {
    for (block, write_back) in [(rx_block(queue), RXDCTL_WTHRESH_1), (tx_block(queue), 0)] {
        bus.set(block + DCTL, DCTL_ENABLE | DCTL_PREFETCH | write_back);
        bus.wait_until("enable a queue", block + DCTL, DCTL_ENABLE, DCTL_ENABLE)?;
    }
    Ok(())
}

/// Receive-side scaling: a hash of each flow picks one of 128 entries, which names a queue.
fn spread_flows(bus: &mut impl Bus, queues: usize) {
    // Any well-mixed key will do. A fixed one sends a flow to the same queue every time.
    for word in 0..10 {
        bus.set(RSSRK + 4 * word, (word as u32 + 1).wrapping_mul(0x9e37_79b9));
    }
    for first in (0..128).step_by(4) {
        let entries = std::array::from_fn(|index| ((first + index) % queues) as u8);
        bus.set(RETA + first, u32::from_le_bytes(entries));
    }
    bus.set(MRQC, MRQC_RSS | MRQC_FIELDS);
}

/// Lets `change` rewrite the register that says who owns what, which both ports' drivers and the
/// firmware share. Gives `None` if `change` did.
fn update_ownership(
    bus: &mut impl Bus,
    change: impl FnOnce(u32) -> Option<u32>,
) -> Result<Option<()>, Error> {
    // A read that finds this bit clear also sets it. The other port's driver holds it for
    // microseconds, so one that has not let go by the deadline was killed, and we take over.
    if let Err(Error::Unplugged) = bus.wait_until("free its semaphore", SWSM, SWSM_SMBI, 0) {
        return Err(Error::Unplugged);
    }
    let locked = bus.wait_for("get its semaphore from its firmware", PATIENCE, |bus| {
        bus.modify(SWSM, 0, SWSM_SWESMBI);
        (bus.get(SWSM) & SWSM_SWESMBI != 0).then_some(())
    });
    let changed = locked.map(|()| change(bus.get(SW_FW_SYNC)).map(|new| bus.set(SW_FW_SYNC, new)));
    bus.modify(SWSM, SWSM_SMBI | SWSM_SWESMBI, 0);
    changed
}
