//! The kinds of workload. Each module reads one kind into a [`Workload`]: the pods of one slice, with whatever the
//! kind's controller would have given them.

mod job;
mod jobset;
mod leader_worker_set;
mod measure;
mod mpi;
mod pathways;
mod pytorch;
mod ranked;
mod ray;
mod train_job;
mod volcano;

use std::collections::BTreeMap;

pub(crate) use self::{
    job::selects,
    mpi::LAUNCHER as MPI_LAUNCHER,
    ray::{HEAD as RAY_HEAD, SUBMITTER as RAY_SUBMITTER},
    train_job::runtime_reference,
};
use serde_json::{Value, json};

use crate::{
    Refusal, Source,
    changes::Notes,
    json::Json,
    pod,
    shape::{Pool, Shape},
    slug::label,
    source::{choose, title},
    stop::Stop,
};

/// One kind of workload.
#[derive(Debug)]
pub(crate) struct Kind {
    group: &'static str,
    name: &'static str,
    read: fn(&Value, &mut Reader<'_>) -> Result<Slice, Refusal>,
}

static KINDS: [Kind; 9] = [
    Kind { group: "jobset.x-k8s.io", name: "JobSet", read: jobset::read },
    Kind { group: "batch", name: "Job", read: job::read },
    Kind { group: "leaderworkerset.x-k8s.io", name: "LeaderWorkerSet", read: leader_worker_set::read },
    Kind { group: "pathways-job.pathways.domain", name: "PathwaysJob", read: pathways::read },
    Kind { group: "ray.io", name: "RayJob", read: ray::read },
    Kind { group: "kubeflow.org", name: "PyTorchJob", read: pytorch::read },
    Kind { group: "kubeflow.org", name: "MPIJob", read: mpi::read },
    Kind { group: "trainer.kubeflow.org", name: "TrainJob", read: train_job::read },
    Kind { group: "batch.volcano.sh", name: "Job", read: volcano::read },
];

/// The kinds of workload that can be a source, each as its API group and its name.
pub fn workload_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    KINDS.iter().map(|kind| (kind.group, kind.name))
}

impl Kind {
    pub fn of(object: &Value) -> Option<&'static Self> {
        let (group, _) = object["apiVersion"].text().split_once('/')?;
        KINDS.iter().find(|kind| kind.group == group && object["kind"] == kind.name)
    }
}

/// Why none of these objects can be tested.
pub(crate) fn why_unsupported(objects: &[Value]) -> Refusal {
    let kinds: Vec<String> = KINDS.iter().map(|kind| format!("{}.{}", kind.name, kind.group)).collect();
    let runs_pods = |object: &&Value| {
        let mut found = false;
        object.each(&mut |value| found |= value.at("containers").is_array());
        found
    };
    let Some(object) = objects.iter().find(runs_pods).or(objects.first()) else {
        return Refusal::new("the input is empty");
    };
    let cause = match object["kind"].text() {
        "Deployment" | "StatefulSet" | "DaemonSet" | "RayService" | "InferenceService" => {
            "this is a server, not a training job".into()
        }
        "RayCluster" => "a cluster has no program to run; give the RayJob".into(),
        _ => format!(
            "{} {} is not a training workload that Preflight reads ({})",
            object["apiVersion"].text(),
            object["kind"].text(),
            kinds.join(", ")
        ),
    };
    Refusal::at(&title(object), cause)
}

/// What a kind's module works with.
pub(crate) struct Reader<'a> {
    workload: &'a Value,
    /// The objects that it refers to.
    others: &'a [Value],
    pools: &'a [Pool],
    notes: Notes,
    obstacle: Option<Stop>,
}

impl Reader<'_> {
    /// Whether the workload, or anything that it refers to, has some text.
    fn mentions(&self, text: &str) -> bool {
        self.others.iter().chain([self.workload]).any(|object| object.mentions(text))
    }

    /// Records why there can be no preflight, though the shape can still be told.
    fn stop(&mut self, stop: Stop) {
        self.obstacle.get_or_insert(stop);
    }

    /// Records a fault for which the job's controller would not run it, and which reshaping would mend.
    fn invalid(&mut self, message: impl Into<String>, remedy: &str) {
        self.stop(Stop::broken("INVALID_JOB", message, remedy));
    }

    /// Records that the job's hosts would not find one another, as a preflight's always do.
    fn unwired(&mut self, why: impl std::fmt::Display, remedy: &str) {
        self.stop(Stop::broken("UNWIRED_GANG", format!("its hosts cannot find one another: {why}"), remedy));
    }
}

/// What a kind's module makes.
pub(crate) struct Slice {
    shape: Shape,
    frame: Frame,
    roles: Vec<Role>,
    renames: Vec<Rename>,
}

/// One slice of a source, before the rules have touched its pods.
#[derive(Debug)]
pub(crate) struct Workload {
    pub shape: Shape,
    pub frame: Frame,
    pub roles: Vec<Role>,
    pub renames: Vec<Rename>,
    pub notes: Notes,
    pub obstacle: Option<Stop>,
}

pub(crate) fn read(source: &Source, pools: &[Pool]) -> Result<Workload, Refusal> {
    read_as(source.kind, &source.workload, &source.others, pools)
}

/// The shape of a workload as it stands, with nothing beside it.
pub(crate) fn shape_of(workload: &Value, pools: &[Pool]) -> Result<Shape, Refusal> {
    let (_, kind) = choose(std::slice::from_ref(workload), None)?;
    Ok(read_as(kind, workload, &[], pools)?.shape)
}

fn read_as(kind: &Kind, workload: &Value, others: &[Value], pools: &[Pool]) -> Result<Workload, Refusal> {
    let mut reader = Reader { workload, others, pools, notes: Notes::default(), obstacle: None };
    let Slice { shape, frame, roles, renames } = (kind.read)(workload, &mut reader)?;
    Ok(Workload { shape, frame, roles, renames, notes: reader.notes, obstacle: reader.obstacle })
}

/// The kind of object that will run the pods, with the fields of its spec that survive.
#[derive(Debug)]
pub(crate) enum Frame {
    /// An Indexed Job of this name.
    Job(String),
    JobSet(Value),
    Ray(Value),
    Mpi(Value),
}

/// Pods that are alike.
#[derive(Debug, Clone)]
pub(crate) struct Role {
    pub name: String,
    /// Where the source has the template.
    pub path: String,
    pub template: Value,
    /// Copies of the group: a JobSet's `replicas`.
    pub groups: u32,
    /// Pods in each group.
    pub size: u32,
    /// The fields that survive beside the template: of a Job's spec, or of a Ray group.
    pub fields: Value,
    /// Labels that the source's controller puts on these pods.
    pub supplied: BTreeMap<String, Supplied>,
}

/// Where a controller puts its variables. They replace the source's own of the same names.
#[derive(Debug, Clone, Copy, Default)]
struct Injection {
    /// In init containers too.
    initial: bool,
    /// Before the source's, which can then refer to them as `$(NAME)`.
    first: bool,
}

/// A label that a variable may read.
#[derive(Debug, Clone)]
pub(crate) struct Supplied {
    /// Its value in production, if that is the same for every pod.
    pub production: Option<String>,
    /// The variable's setting in the preflight, unless the label is there too.
    pub setting: Option<Value>,
}

/// A host name that the source may spell out.
#[derive(Debug)]
pub(crate) struct Rename {
    /// Text that every match holds, which saves compiling the pattern.
    pub hint: String,
    pub pattern: String,
    pub replacement: String,
}

/// An index in a host name: a number, or a variable in any of the ways that scripts write one.
const INDEX: &str = r"(?:[0-9]+|\$[({]?[A-Za-z0-9_]+[)}]?|\{[A-Za-z0-9_]*\}|%[ds])";
/// With a JobSet's longest indexes, a pod's name must still fit 63 bytes.
const MAX_ROLE_BYTES: usize = 16;

impl Role {
    fn new(name: &str, path: String, template: &Value, groups: u32, size: u32) -> Result<Self, Refusal> {
        let template = pod::read_template(template, &path)?;
        let name = label(name, usize::MAX);
        // The end of a long name tells roles apart better than its start.
        let name =
            name[name.len().saturating_sub(MAX_ROLE_BYTES)..].trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        let name = if name.is_empty() { "worker" } else { name }.to_owned();
        Ok(Self { name, path, template, groups, size, fields: json!({}), supplied: BTreeMap::new() })
    }

    pub fn pods(&self) -> u32 {
        self.groups.saturating_mul(self.size)
    }

    pub fn chips(&self) -> u32 {
        pod::chips(&self.template)
    }

    /// Sets variables as the source's controller would have.
    fn supply(&mut self, notes: &mut Notes, variables: &[(String, Value)], how: Injection) {
        for list in pod::CONTAINER_LISTS.into_iter().filter(|list| *list == "containers" || how.initial) {
            for container in self.template.slot("spec").items_under(list) {
                let (path, own) = (pod::container_path(&self.path, list, container), container["env"].items().len());
                for (name, setting) in variables {
                    let value =
                        |it: &Value| it.get("value").unwrap_or(&it["valueFrom"]["fieldRef"]["fieldPath"]).clone();
                    let before = container["env"].named(name).cloned().unwrap_or_default();
                    // What the source's own variables make of its value stays as it was.
                    if !how.first && container["env"].mentions(&format!("$({name})")) {
                        container.slot("env").list().push(json!({ "name": name }));
                    }
                    pod::set_env(container, name, setting);
                    let place = format!("{path}.env[{name}]");
                    notes.change(&place, value(&before), value(setting), "the source's controller sets it");
                }
                if how.first {
                    container.items_under("env").rotate_left(own);
                }
            }
        }
    }

    /// Declares the claims that the source's controller makes from templates, so that the rules replace them.
    fn declare_claims<'a>(&mut self, templates: impl Iterator<Item = &'a Value>) {
        for name in templates.map(|template| &template["metadata"]["name"]) {
            if pod::containers(&self.template).any(|container| container["volumeMounts"].named(name.text()).is_some()) {
                let volume = json!({ "name": name, "ephemeral": {} });
                self.template.slot("spec").slot("volumes").list().push(volume);
            }
        }
    }
}

/// The renames of a headless Service, wherever it is plainly used as one.
fn service_renames(service: &str) -> [Rename; 2] {
    use crate::template::NAME;
    let escaped = regex::escape(service);
    [
        Rename {
            hint: format!("{service}."),
            pattern: format!(r"(^|[^A-Za-z0-9-]){escaped}\.[a-z0-9-]+\.svc(?-u:\b)"),
            replacement: format!("${{1}}{NAME}.{NAMESPACE}.svc"),
        },
        Rename {
            hint: format!(".{service}"),
            pattern: format!(r"(-{INDEX})\.{escaped}($|[^A-Za-z0-9-])"),
            replacement: format!("${{1}}.{NAME}${{2}}"),
        },
    ]
}

/// Stands for the operator's namespace in a rename.
pub(crate) const NAMESPACE: &str = "__preflight_namespace__";
