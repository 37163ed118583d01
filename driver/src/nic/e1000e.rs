//! The Intel 82574, which Linux drives with `e1000e`. One queue, with extended descriptors.

use super::intel::registers::*;
use super::intel::ring::TX_DEXT;
use super::intel::{self, CRC_LEN, Chip, TCP_CHECKSUM, phy};
use crate::Error;
use crate::bus::Bus;
use crate::frame::NicConfig;
use crate::frame::checksum::ChecksumRequest;

const EEC_FLASH: u32 = 0b11 << 15;

const CTRL_EXT_EE_RST: u32 = 1 << 13;
const CTRL_EXT_EIAME: u32 = 1 << 24;
const CTRL_EXT_IAME: u32 = 1 << 27;
const CTRL_EXT_PBA_SUPPORT: u32 = 1 << 31;

const IMS: usize = 0x00d0;
const EIAC: usize = 0x00dc;
const IAM: usize = 0x00e0;
const CAUSE_RXQ0: u32 = 1 << 20;
const IVAR: usize = 0x00e4;
const IVAR_RXQ0_TO_VECTOR_0: u32 = 1 << 3;

const RCTL_BSIZE_SHIFT: u32 = 16;
const RCTL_BSEX: u32 = 1 << 25;

const EXTCNF_CTRL: usize = 0x0f00;
const EXTCNF_CTRL_MDIO_SW_OWNERSHIP: u32 = 1 << 5;

const PBA: usize = 0x1000;
/// Half of the 40 KiB packet buffer, so that each direction holds two jumbo frames.
const PBA_RX_KIB: u32 = 20;

const RDTR: usize = 0x2820;
const RADV: usize = 0x282c;
const DCTL_GRAN: u32 = 1 << 24;
const TXDCTL_MUST_BE_SET: u32 = 1 << 22;
const TARC: usize = 0x3840;

const RFCTL_ACKDIS: u32 = 1 << 12;
const RFCTL_EXSTEN: u32 = 1 << 15;

const MANC: usize = 0x5820;
const MANC_RCV_TCO_EN: u32 = 1 << 17;
const MANC_EN_MNG2HOST: u32 = 1 << 21;
/// A bit for each decision filter, whose frames then reach the host too.
const MANC2H: usize = 0x5860;
const MDEF: usize = 0x5890;
/// UDP ports 623 and 664, which are the controller's own business.
const MDEF_IPMI_PORTS: u32 = 0b11 << 10;

const GCR: usize = 0x5b00;
const GCR2: usize = 0x5b64;

const DTYP_DATA: u64 = 1 << 20;
const TUCMD_TCP: u64 = 1 << 24;

/// Reserved bits and workarounds that Intel's own drivers apply after every reset: a register,
/// the bits to clear and the bits to set.
const ERRATA: [(usize, u32, u32); 5] = [
    (CTRL, 1 << 29, 0),
    (CTRL_EXT, 1 << 23, 1 << 22),
    (TARC, 0xf << 27, 1 << 26),
    (GCR, 0, 1 << 27 | 1 << 22),
    // Without it, unreliable PCIe completions can hang the transmitter.
    (GCR2, 0, 1),
];

pub(crate) struct E1000e;

impl Chip for E1000e {
    const NAME: &'static str = "e1000e";
    const MAX_QUEUES: usize = 1;
    const BORROWED: &[(usize, u32)] = &[(MANC, MANC_EN_MNG2HOST), (MANC2H, 0xff)];

    fn buffer_len(frame_len: usize) -> usize {
        frame_len.next_power_of_two().max(2048)
    }

    fn reset(bus: &mut impl Bus) -> Result<(), Error> {
        // It takes effect with the reset.
        bus.set(PBA, PBA_RX_KIB);
        // Firmware must not be using the PHY. The reset itself ends our ownership.
        own_phy(bus)?;
        let has_flash = bus.get(EEC) & EEC_FLASH == EEC_FLASH;
        bus.modify(CTRL, 0, CTRL_RST);
        if has_flash {
            // Settings in flash, unlike those in an EEPROM, load only when asked for.
            std::thread::sleep(std::time::Duration::from_millis(1));
            bus.modify(CTRL_EXT, 0, CTRL_EXT_EE_RST);
        }
        Ok(())
    }

    fn prepare(bus: &mut impl Bus) -> Result<(), Error> {
        for (register, clear, set) in ERRATA {
            bus.modify(register, clear, set);
        }
        share_management_frames(bus);
        let powered = own_phy(bus).and_then(|()| phy::power_up(bus));
        bus.modify(EXTCNF_CTRL, EXTCNF_CTRL_MDIO_SW_OWNERSHIP, 0);
        powered
    }

    fn start<B: Bus>(
        bus: &mut B,
        config: &NicConfig,
        install: impl Fn(&mut B, usize),
    ) -> Result<(), Error> {
        install(bus, 0);
        // Write-backs have no timer or threshold to wait for. An erratum makes the unused
        // transmit queue need the same setting.
        for queue in 0..2 {
            bus.set(tx_block(queue) + DCTL, DCTL_GRAN | TXDCTL_MUST_BE_SET);
        }
        bus.set(rx_block(0) + DCTL, DCTL_GRAN);
        bus.set(RDTR, 0);
        bus.set(RADV, 0);
        // Looking for TCP acknowledgements causes stray interrupts under MSI-X.
        bus.modify(RFCTL, 0, RFCTL_EXSTEN | RFCTL_ACKDIS);

        // The interrupt clears its cause and masks itself, so one wake-up costs one.
        bus.set(IVAR, IVAR_RXQ0_TO_VECTOR_0);
        bus.set(EIAC, CAUSE_RXQ0);
        bus.set(IAM, CAUSE_RXQ0);
        bus.modify(CTRL_EXT, CTRL_EXT_IAME, CTRL_EXT_EIAME | CTRL_EXT_PBA_SUPPORT);

        let buffer_size = match Self::buffer_len(config.max_frame_len() + CRC_LEN) {
            2048 => 0,
            4096 => RCTL_BSEX | 3 << RCTL_BSIZE_SHIFT,
            8192 => RCTL_BSEX | 2 << RCTL_BSIZE_SHIFT,
            _ => RCTL_BSEX | 1 << RCTL_BSIZE_SHIFT,
        };
        intel::enable(bus, config, buffer_size);
        Ok(())
    }

    #[inline]
    fn data_descriptor(len: usize) -> u64 {
        DTYP_DATA | len as u64
    }

    #[inline]
    fn context_descriptor(request: ChecksumRequest, _: &[u8]) -> [u64; 2] {
        // TUCSS and TUCSO. TUCSE, left at zero, means "to the end of the frame".
        let (start, field) = (request.start as u64, (request.start + request.offset) as u64);
        let protocol = if request.offset == TCP_CHECKSUM { TUCMD_TCP } else { 0 };
        [start << 32 | field << 40, TX_DEXT | protocol]
    }

    fn set_interrupt(bus: &mut impl Bus, on: bool) {
        if on {
            bus.set(ICR, CAUSE_RXQ0);
        }
        bus.set(if on { IMS } else { IMC }, CAUSE_RXQ0);
    }
}

/// The bit reads back as set once firmware has let go.
fn own_phy(bus: &mut impl Bus) -> Result<(), Error> {
    bus.wait_for("get its PHY from its firmware", PATIENCE, |bus| {
        bus.modify(EXTCNF_CTRL, 0, EXTCNF_CTRL_MDIO_SW_OWNERSHIP);
        (bus.get(EXTCNF_CTRL) & EXTCNF_CTRL_MDIO_SW_OWNERSHIP != 0).then_some(())
    })
}

/// A management controller (BMC) may share the port. What its filters match, such as ARP, goes to
/// it alone unless we ask for copies.
fn share_management_frames(bus: &mut impl Bus) {
    if bus.get(MANC) & MANC_RCV_TCO_EN == 0 {
        return;
    }
    for filter in 0..8 {
        if bus.get(MDEF + 4 * filter) & !MDEF_IPMI_PORTS != 0 {
            bus.modify(MANC2H, 0, 1 << filter);
        }
    }
    bus.modify(MANC, 0, MANC_EN_MNG2HOST);
}
