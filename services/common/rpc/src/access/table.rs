//! Who may make each call. One that is not here is refused to everyone.

use std::fmt;

use clap::ValueEnum;

use self::Role::{Checker, Controller, Generator};

/// One of Preflight's own services.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
#[allow(missing_docs, reason = "clap would print them in every help page")]
pub enum Role {
    Generator,
    Checker,
    #[value(alias = "sandbox")]
    SandboxExecutor,
    Library,
    Controller,
}

impl Role {
    /// As written on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Generator => "generator",
            Self::Checker => "checker",
            Self::SandboxExecutor => "sandbox-executor",
            Self::Library => "library",
            Self::Controller => "controller",
        }
    }

    /// The name of its account, Deployment and Service, and the audience of the tokens that other roles show it.
    pub fn full_name(self) -> String {
        format!("preflight-{}", self.name())
    }

    /// What RBAC must grant an account for it to be taken for this role.
    pub fn right(self) -> Right {
        Right { verb: "act-as", resource: "services", name: Some(self.name()) }
    }
}

/// The API group of every [`Right`]. Only RBAC knows it: it has no objects.
pub const GROUP: &str = "preflight.internal";

/// Something that RBAC grants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Right {
    /// One of ours, or of Kubernetes' usual ones.
    pub verb: &'static str,
    /// In [`GROUP`].
    pub resource: &'static str,
    /// Where the right is to one thing only.
    pub name: Option<&'static str>,
}

impl fmt::Display for Right {
    /// As `kubectl auth can-i` takes it.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}.{GROUP}", self.verb, self.resource)?;
        self.name.map_or(Ok(()), |name| write!(formatter, "/{name}"))
    }
}

pub(super) const DERIVE: Right = Right { verb: "create", resource: "derivations", name: None };
pub(super) const HOST_ACCESS: Right = Right { verb: "use-host-access", ..DERIVE };

const fn may(verb: &'static str, resource: &'static str) -> Option<Right> {
    Some(Right { verb, resource, name: None })
}

/// The roles that may make a call, and the right with which any other caller may.
pub(super) fn rule(path: &str) -> Option<(&'static [Role], Option<Right>)> {
    Some(match path.strip_prefix("/preflight.v1.")? {
        "GeneratorService/Derive" => (&[Controller], Some(DERIVE)),
        "GeneratorService/StartDerivation" => (&[Controller], Some(DERIVE)),
        "GeneratorService/GetDerivation" => (&[Controller], may("get", "derivations")),
        "GeneratorService/WatchDerivation" => (&[Controller], may("get", "derivations")),
        "GeneratorService/ListDerivations" => (&[Controller], may("list", "derivations")),
        "GeneratorService/CancelDerivation" => (&[Controller], may("cancel", "derivations")),
        "GeneratorService/Lookup" => (&[Controller], may("list", "preflights")),

        "CheckerService/Check" => (&[Generator], None),
        "CheckerService/Recall" => (&[Generator], None),
        "CheckerService/CancelCheck" => (&[Generator], None),
        "CheckerService/InspectImage" => (&[Generator], None),
        "CheckerService/DescribeCluster" => (&[Generator, Controller], may("get", "clusters")),

        "SandboxService/OpenSandbox" => (&[Generator, Checker], None),
        "SandboxService/ListSandboxBackends" => (&[Generator, Checker], None),
        "SandboxService/CleanupSandboxes" => (&[], None),

        "LibraryService/RecordRun" => (&[Checker], None),
        "LibraryService/GetEntry" => (&[Generator, Checker, Controller], may("get", "preflights")),
        "LibraryService/ListEntries" => (&[Generator, Controller], may("list", "preflights")),
        "LibraryService/DeleteEntry" => (&[], may("delete", "preflights")),
        "LibraryService/ListShapes" => (&[Generator, Checker], may("list", "preflights")),

        "LibraryService/OpenDerivation" => (&[Generator], None),
        "LibraryService/RecordRepeats" => (&[Generator], None),
        "LibraryService/SaveDerivation" => (&[Generator], None),
        "LibraryService/LoadDerivation" => (&[Generator], None),
        "LibraryService/ScanDerivations" => (&[Generator], None),
        "LibraryService/FlagCancellation" => (&[Generator], None),
        "LibraryService/ClaimDerivation" => (&[Generator], None),
        "LibraryService/BoardFlight" => (&[Checker], None),
        "LibraryService/SaveFlight" => (&[Checker], None),
        "LibraryService/LeaveFlights" => (&[Checker], None),
        "LibraryService/ClaimChips" => (&[Checker], None),

        "LibraryService/GetRecipe" => (&[Generator, Checker], may("get", "recipes")),
        "LibraryService/ListRecipes" => (&[], may("list", "recipes")),
        "LibraryService/UpdateRecipe" => (&[], may("update", "recipes")),
        "LibraryService/ApproveRecipe" => (&[], may("approve", "recipes")),
        "LibraryService/DeleteRecipe" => (&[], may("delete", "recipes")),
        "LibraryService/AddNote" => (&[Generator], None),
        "LibraryService/SearchNotes" => (&[Generator], may("list", "notes")),
        "LibraryService/DeleteNote" => (&[], may("delete", "notes")),
        "LibraryService/AppendEvent" => (&[Generator, Checker], None),
        "LibraryService/ListEvents" => (&[Generator], may("get", "derivations")),

        "LibraryService/ExportItems" => (&[], may("export", "library")),
        "LibraryService/ImportItems" => (&[], may("import", "library")),
        "LibraryService/GetSlot" => (&[Controller], may("get", "state")),
        "LibraryService/ListSlots" => (&[Controller], may("get", "state")),
        "LibraryService/SwapSlot" => (&[Controller], may("update", "state")),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_of_the_contracts_has_a_rule() {
        let missing: Vec<_> = preflight_proto::METHODS.iter().filter(|path| rule(path).is_none()).collect();
        assert!(missing.is_empty() && preflight_proto::METHODS.len() > 30, "{missing:?}");
        assert_eq!(rule("/preflight.v1.LibraryService/Unheard"), None);
    }

    #[test]
    fn roles_are_named_as_the_command_line_reads_them() {
        for role in Role::value_variants() {
            assert_eq!(Role::from_str(role.name(), false), Ok(*role));
        }
    }
}
