//! `tagwire devices`.

use serde_json::{Value, json};
use tagwire_driver::host::{Function, Host, Obstacle, Record};
use tagwire_driver::{DeviceSpec, Error};

use super::{NO_NIC, SERVED, device_name, intended_access, interfaces, service_of};
use crate::table::print_table;
use crate::{Outcome, print};

const NOTES: &str = "\
PCI NICs come first, and then the kernel's Ethernet interfaces, which the device xdp: can use. \
GROUP is the IOMMU group. AUTO marks the NICs that `tagwire bind` set aside. USABLE is for the user \
who asks, and gives the device name or the first problem; `tagwire doctor` explains them all.";

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Arguments {
    /// Print one JSON array instead of a table
    #[arg(long)]
    json: bool,
}

/// A NIC, and whether this user can open it now.
struct Entry {
    nic: Function,
    record: Option<Record>,
    problems: Vec<String>,
    served: Option<DeviceSpec>,
}

impl Entry {
    fn new(nic: Function) -> Self {
        let mut problems = match nic.examine(intended_access(&nic), &mut Default::default()) {
            Ok(()) => Vec::new(),
            Err(Error::Unavailable(found)) => {
                // `bind` loads the module, so that is not what a listing should lead with.
                let mut obstacles = found.obstacles;
                obstacles.sort_by_key(|found| matches!(found, Obstacle::ModuleMissing { .. }));
                obstacles.iter().map(Obstacle::to_string).collect()
            }
            Err(error) => vec![error.to_string()],
        };
        let record = nic.record().unwrap_or_else(|error| {
            problems.push(error.to_string());
            None
        });
        let service = nic.access().and_then(|access| service_of(device_name(&nic, access, None)));
        let (served, problems) =
            service.map_or((None, problems), |(it, problems)| (Some(it), problems));
        Self { nic, record, problems, served }
    }

    fn device(&self) -> Option<DeviceSpec> {
        let direct = || Some(device_name(&self.nic, self.nic.access()?, self.record.as_ref()));
        self.served.clone().or_else(direct)
    }

    fn ids(&self) -> String {
        let (vendor, device) = self.nic.ids();
        format!("{vendor:04x}:{device:04x}")
    }

    fn json(&self) -> Value {
        json!({
            "address": self.nic.address().to_string(),
            "id": self.ids(),
            "model": self.nic.model().map(|model| model.to_string()),
            "card": self.nic.card().map(|card| card.address().to_string()),
            "driver": self.nic.driver(),
            "interfaces": self.nic.interfaces(),
            "iommu_group": self.nic.iommu_group(),
            "device": self.device().map(|device| device.to_string()),
            "set_aside": self.record.is_some(),
            "served": self.served.is_some(),
            "usable": self.problems.is_empty(),
            "problems": self.problems,
        })
    }

    fn row(&self) -> [String; 7] {
        let usable = match (self.problems.first(), self.device()) {
            (None, Some(device)) if self.served.is_some() => format!("yes, {SERVED}, as {device}"),
            (None, Some(device)) => format!("yes, as {device}"),
            (problem, _) => format!("no: {}", problem.map_or("it is being rebound", |text| text)),
        };
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        [
            self.nic.address().to_string(),
            self.nic.model().map_or_else(|| self.ids(), |model| model.to_string()),
            or_dash(self.nic.driver()),
            or_dash(Some(self.nic.interfaces().join(",")).filter(|names| !names.is_empty())),
            or_dash(self.nic.iommu_group().map(|group| group.to_string())),
            or_dash(self.record.is_some().then(|| "yes".into())),
            usable,
        ]
    }
}

pub fn run(arguments: Arguments) -> Outcome {
    let entries: Vec<_> = Host::new().nics().into_iter().map(Entry::new).collect();
    let interfaces = interfaces::Entry::all()?;
    if arguments.json {
        let all = entries.iter().map(Entry::json).chain(interfaces.iter().map(|it| it.json()));
        return Ok(print(format_args!("{:#}", Value::from_iter(all)))?);
    } else if entries.is_empty() {
        print(NO_NIC)?;
    } else {
        let heading = ["ADDRESS", "MODEL", "DRIVER", "INTERFACE", "GROUP", "AUTO", "USABLE"];
        print_table("", heading, entries.iter().map(Entry::row))?;
    }
    if !interfaces.is_empty() {
        print("")?;
        print_table("", interfaces::Entry::HEADING, interfaces.iter().map(|it| it.row()))?;
    }
    Ok(())
}
