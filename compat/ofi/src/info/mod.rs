//! `fi_getinfo`: this file reads and writes C's structures, and `offer` decides what they say.
#![allow(unsafe_code)]

mod family;
pub mod offer;
pub mod refusal;

use std::ffi::{c_char, c_int};

use tagwire_driver::{DeviceKind, DeviceSpec};

use self::offer::Attributes;
use tagwire_compat::memory::string;

use crate::abi::*;
use crate::domain::Domain;
use crate::errno::{self, INVALID, NO_DATA, Result};
use crate::libfabric::{self, InfoList, allocated};
use crate::name::{self, Format, Name};
use crate::object::AnyObject;
use crate::raw::{self, Out};
use crate::{provider, settings};

/// An `fi_info` that C made, and whose pointers are therefore null or valid.
#[repr(transparent)]
pub struct Info(fi_info);

impl Info {
    /// A copy in which whatever is absent is zero.
    pub fn attributes(info: Option<&Self>) -> Attributes {
        // SAFETY: these structures hold only numbers and pointers, and the pointers to them are
        // null or valid.
        unsafe {
            let zero: Attributes = std::mem::zeroed();
            let Some(Self(info)) = info else { return zero };
            Attributes {
                caps: info.caps,
                addr_format: info.addr_format,
                tx: info.tx_attr.as_ref().copied().unwrap_or(zero.tx),
                rx: info.rx_attr.as_ref().copied().unwrap_or(zero.rx),
                ep: info.ep_attr.as_ref().copied().unwrap_or(zero.ep),
                domain: info.domain_attr.as_ref().copied().unwrap_or(zero.domain),
            }
        }
    }

    fn name(start: *const u8, len: usize) -> Result<Option<Name>> {
        // SAFETY: both callers pass an address of an info with its length.
        (!start.is_null()).then(|| Name::from_raw(unsafe { raw::array(start, len) }?)).transpose()
    }

    pub fn source(&self) -> Result<Option<Name>> {
        Self::name(self.0.src_addr.cast(), self.0.src_addrlen)
    }

    /// The request that an endpoint is to accept, or null.
    pub fn handle(&self) -> AnyObject {
        // SAFETY: it is null or an open object.
        unsafe { AnyObject::new(self.0.handle) }
    }

    pub fn destination(&self) -> Result<Option<Name>> {
        Self::name(self.0.dest_addr.cast(), self.0.dest_addrlen)
    }

    fn fabric(&self) -> Option<&fi_fabric_attr> {
        // SAFETY: it is null or valid.
        unsafe { self.0.fabric_attr.as_ref() }
    }

    /// The device of the open domain that the info points at, or else the one that it names.
    pub fn device(&self) -> Result<Option<DeviceSpec>> {
        let attr = Self::attributes(Some(self)).domain;
        // SAFETY: both are null or valid.
        let (open, name) = unsafe { (AnyObject::new(attr.domain), string(attr.name)) };
        if !attr.domain.is_null() && name.is_none() {
            return Ok(Some(open.get::<Domain>().ok_or(NO_DATA)?.device.clone()));
        }
        name.map(|name| name.parse().map_err(|_| NO_DATA)).transpose()
    }
}

pub unsafe extern "C" fn getinfo(
    api_version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: Option<&Info>,
    out: Out<'_, *mut fi_info>,
) -> c_int {
    errno::status(|| {
        // Among the other flags is the one by which rxm and rxd ask to be layered on top.
        NO_DATA.unless(flags & !(FI_SOURCE | FI_NUMERICHOST) == 0)?;
        let fabric = hints.and_then(Info::fabric);
        let names = fabric.map_or(Default::default(), |it| (it.name, it.prov_name));
        // SAFETY: each is null or a string.
        let [node, service, fabric_name, provider] =
            [node, service, names.0, names.1].map(|text| unsafe { string(text) });
        NO_DATA.unless(fabric_name.is_none_or(|name| name.eq_ignore_ascii_case(provider::NAME)))?;
        settings::config().map(drop).map_err(|error| NO_DATA.aloud(error))?;

        let (wanted, mut list) = (Info::attributes(hints), InfoList::new());
        let mut unmet = None;
        let offers = devices(hints, wanted.caps)?.into_iter().filter_map(|device| {
            let offer = offer::answer(&wanted, api_version, device.kind != DeviceKind::Emu);
            Some((device, offer.map_err(|hint| unmet = Some(hint)).ok()?))
        });
        let mut offers: Vec<_> = offers.collect();
        if let Some(hint) = unmet {
            refusal::note(hint, provider.as_deref());
        }
        NO_DATA.unless(!offers.is_empty())?;

        let hinted = family::hinted(wanted.addr_format);
        let preferred = hinted.unwrap_or_else(|| family::of_device(&offers[0].0));
        let (source, destination) =
            self::names(node.as_deref(), service.as_deref(), flags, hints, preferred)?;
        offers.retain(|(device, _)| {
            let is_local = |name: Name| {
                !name.address.is_routable() || name::is_this_host(name.address.socket_addr().ip())
            };
            device.kind != DeviceKind::Emu || is_local(source) && destination.is_none_or(is_local)
        });
        NO_DATA.unless(!offers.is_empty())?;
        let mut formats = [hinted, family::of_name(source), destination.and_then(family::of_name)]
            .into_iter()
            .flatten();
        let format = formats.next();
        let is_agreed = formats.all(|other| Some(other) == format);
        let suit = |(device, offer)| Some((family::suit(device, format)?, offer));
        let offers: Vec<_> = offers.into_iter().filter(|_| is_agreed).filter_map(suit).collect();
        if offers.is_empty() {
            return Err(
                NO_DATA.aloud("the device, the address format and the addresses mix IPv4 and IPv6")
            );
        }
        for ((device, format), offer) in offers.into_iter().rev() {
            let (info, offer) =
                (list.prepend()?, Attributes { addr_format: format.code(), ..offer });
            describe(info, &offer, &device, fabric.map_or(std::ptr::null_mut(), |it| it.fabric))?;
            info.handle = hints.map_or(std::ptr::null_mut(), |hints| hints.0.handle);
            (info.src_addr, info.src_addrlen) = (allocated(&source.to_raw(format))?, format.size());
            if let Some(name) = destination {
                (info.dest_addr, info.dest_addrlen) =
                    (allocated(&name.to_raw(format))?, format.size());
            }
        }
        out.ok_or(INVALID)?.write(list.into_raw());
        Ok(())
    })
}

/// A program that states capabilities is about to open a domain, and gets one device: MPI libraries
/// would spread a host's ranks over all that they are shown. One that states none is browsing.
fn devices(hints: Option<&Info>, caps: u64) -> Result<Vec<DeviceSpec>> {
    let named = hints.map(Info::device).transpose()?.flatten().or_else(settings::chosen_device);
    Ok(match named {
        None if caps == 0 => settings::all_devices(),
        named => vec![named.unwrap_or_default()],
    })
}

/// The source and destination, from the arguments or else from the hints.
fn names(
    node: Option<&str>,
    service: Option<&str>,
    flags: u64,
    hints: Option<&Info>,
    preferred: Format,
) -> Result<(Name, Option<Name>)> {
    let hinted = |name: fn(&Info) -> _| hints.map_or(Ok(None), name).map_err(|_| NO_DATA);
    let is_numeric = flags & FI_NUMERICHOST != 0;
    let given = node
        .or(service)
        .map(|_| Name::resolve(node, service, is_numeric, preferred))
        .transpose()?;
    let (source, destination) = match given {
        _ if flags & FI_SOURCE != 0 => (given, hinted(Info::destination)?),
        Some(_) => (hinted(Info::source)?, given),
        None => (hinted(Info::source)?, hinted(Info::destination)?),
    };
    Ok((source.unwrap_or(Name::ANY), destination))
}

/// Fills a new info with all but the addresses.
fn describe(info: &mut fi_info, offer: &Attributes, device: &DeviceSpec, open: *mut fid) -> Result {
    (info.caps, info.addr_format) = (offer.caps, offer.addr_format);
    // SAFETY: a new info has all five structures, each as long as this libfabric's version says.
    unsafe {
        (*info.tx_attr, *info.rx_attr, *info.ep_attr) = (offer.tx, offer.rx, offer.ep);
        let name = allocated(device.to_string().as_bytes())?;
        *info.domain_attr = fi_domain_attr { name, ..offer.domain };
        (*info.fabric_attr).fabric = open;
        (*info.fabric_attr).name = allocated(provider::NAME.as_bytes())?;
        if libfabric::library_version() >= version(2, 5) {
            let domain = &mut *info.domain_attr.cast::<fi_domain_attr_2_5>();
            (domain.max_cntr_value, domain.max_err_cntr_value) = (u64::MAX, u64::MAX);
        }
    }
    Ok(())
}
