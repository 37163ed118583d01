//! A client's side of the [handshake](super::super::messages). No step blocks.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tagwire_os::{Channel, Event, Mapping, PrivateFd, Received, SharedFile, wait_readable};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::net::carrier::ethernet::service::ServiceError;
use crate::net::carrier::ethernet::service::folder::{Dialled, Folder};
use crate::net::carrier::ethernet::service::messages::{
    Answer, Handshake, OPEN_PORTS, Request, VERSION, Verdict,
};
use crate::{DeviceSpec, Error, Locator};

/// How long opening waits for a service. One that is starting may wait 5 s for its link.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// What a service has said of its NIC.
#[derive(Clone, Debug)]
pub struct Offer {
    /// Its name, with all options.
    pub device: DeviceSpec,
    /// Its address.
    pub host: Locator,
    pub max_payload: usize,
    pub backlog: usize,
}

/// What a service gives for a port.
#[derive(Debug)]
pub struct Attachment {
    /// The [rings](super::super::rings).
    pub memory: Arc<Mapping>,
    /// Wakes the service.
    pub doorbell: Event,
    /// The port.
    pub port: u16,
    /// Keeps the port while no service runs.
    pub claim: PrivateFd,
    /// Gets it back from the next.
    pub token: u64,
}

/// A connection to a service.
#[derive(Debug)]
pub struct Call {
    pub(super) channel: Channel,
    /// What errors call the NIC.
    nic: String,
}

impl Call {
    /// Calls the service in `folder`, which `spec` has led to, if there is one. It fails with
    /// [`ServiceError::Ended`] if one is awaited there.
    pub fn new(folder: &Folder, spec: &DeviceSpec) -> Result<Option<Self>, Error> {
        let nic = || DeviceSpec { kind: spec.kind.clone(), ..Default::default() }.to_string();
        match folder.dial()? {
            Dialled::Service(channel) => Ok(Some(Self { channel, nic: nic() })),
            Dialled::Closed => Err(ServiceError::Denied(nic()).into()),
            Dialled::Awaited => Err(ServiceError::Ended(nic()).into()),
            Dialled::Nobody => Ok(None),
        }
    }

    /// Repeats `step` until the service has answered it.
    pub fn wait<T>(
        &mut self,
        mut step: impl FnMut(&mut Self) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        let start = Instant::now();
        loop {
            let left = PATIENCE.checked_sub(start.elapsed());
            if let Some(answer) = step(self)? {
                return Ok(answer);
            }
            let left = left.ok_or_else(|| self.error(ServiceError::Silent))?;
            wait_readable([self.as_fd()], Some(left));
        }
    }

    /// The first step.
    pub fn hear_offer(&mut self) -> Result<Option<Offer>, Error> {
        let mut record = vec![0; 8192];
        let Some((record, _)) = self.hear(&mut record)? else { return Ok(None) };
        let read = || {
            let (handshake, name) = Handshake::try_read_from_prefix(record).ok()?;
            let device: DeviceSpec = str::from_utf8(name).ok()?.parse().ok()?;
            (handshake.version == VERSION).then_some((handshake, device))
        };
        let (handshake, device) = read().ok_or_else(|| self.error(ServiceError::Version))?;
        self.nic = DeviceSpec { kind: device.kind.clone(), ..Default::default() }.to_string();
        let host = Locator::from_bytes(handshake.host);
        self.accept(handshake.verdict, host)?;
        let (max_payload, backlog) =
            (handshake.max_payload.into(), handshake.backlog.get() as usize);
        Ok(Some(Offer { device, host, max_payload, backlog }))
    }

    /// The second step. If the service has ended, the third tells.
    pub fn ask(&self, port: u16, token: u64) {
        let _ =
            self.channel.send(Request { port: port.into(), token: token.into() }.as_bytes(), &[]);
    }

    /// The third step, for the NIC at `host`.
    pub fn hear_attachment(&mut self, host: Locator) -> Result<Option<Attachment>, Error> {
        let mut record = [0; size_of::<Answer>()];
        let Some((record, fds)) = self.hear(&mut record)? else { return Ok(None) };
        let unknown = || self.error(ServiceError::Version);
        let Answer { verdict, port, token } =
            Answer::try_read_from_bytes(record).map_err(|_| unknown())?;
        self.accept(verdict, host.with_port(port.get()))?;
        let [file, doorbell, claim] = fds.try_into().map_err(|_| unknown())?;
        Ok(Some(Attachment {
            memory: Arc::new(SharedFile::from_peer(file)?.map()?),
            doorbell: Event::from_peer(doorbell),
            port: port.get(),
            claim,
            token: token.get(),
        }))
    }

    #[expect(clippy::type_complexity)]
    fn hear<'a>(&self, record: &'a mut [u8]) -> Result<Option<(&'a [u8], Vec<PrivateFd>)>, Error> {
        match self.channel.receive(record)? {
            Received::Record(len, fds) => Ok(Some((&record[..len], fds))),
            Received::Nothing => Ok(None),
            Received::Closed => Err(self.error(ServiceError::Ended)),
        }
    }

    fn accept(&self, verdict: Verdict, local: Locator) -> Result<(), Error> {
        Err(match verdict {
            Verdict::Welcome => return Ok(()),
            Verdict::Denied => self.error(ServiceError::Denied),
            Verdict::Full => self.error(ServiceError::Full),
            Verdict::PortTaken => Error::port_taken(local),
            Verdict::PortReserved => {
                let expected = format!("{OPEN_PORTS} or more on a NIC that another user serves");
                Error::invalid("the device option port", local.port().to_string(), expected)
            }
        })
    }

    pub(super) fn error(&self, kind: fn(String) -> ServiceError) -> Error {
        kind(self.nic.clone()).into()
    }
}

impl AsFd for Call {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
