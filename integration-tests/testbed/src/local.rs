//! Really runs pods with no cluster.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    Image, PodRecord, Script,
    container::Networks,
    pod::{Chooser, INDEX, Pod, Site},
    process::block_on,
    text,
};

/// The pods of an Indexed Job, really run with no cluster, each on a node that has the labels that it selects.
#[derive(Debug, Clone)]
pub struct LocalRun {
    job: Value,
    objects: Vec<Value>,
    hosts: Option<u64>,
    timeout: Duration,
}

impl LocalRun {
    /// The Job among these YAML documents, with the ConfigMaps and Services beside it.
    #[track_caller]
    pub fn of_manifest(yaml: &str) -> Self {
        let objects: Vec<Value> = serde_saphyr::from_multiple(yaml).expect("YAML documents");
        let job = objects.iter().find(|object| object["kind"] == "Job").expect("a Job in the manifest").clone();
        Self { job, objects, hosts: None, timeout: Duration::from_secs(600) }
    }

    /// One pod of a template (`metadata` and `spec`) from any kind of workload, with the objects that it refers to.
    pub fn of_template(template: &Value, objects: &[Value]) -> Self {
        let job = json!({"kind": "Job", "metadata": {"name": "local"}, "spec": {"template": template}});
        Self { job, objects: objects.to_vec(), hosts: None, timeout: Duration::from_secs(600) }
    }

    /// Starts only the first `hosts` pods. They are still told of the whole gang.
    pub fn hosts(self, hosts: u64) -> Self {
        Self { hosts: Some(hosts), ..self }
    }

    /// Adds a variable to every container but the init containers, as the checker adds its nonce.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        for container in self.job["spec"]["template"]["spec"]["containers"].as_array_mut().expect("containers") {
            push(&mut container["env"], json!({"name": name, "value": value}));
        }
        self
    }

    /// Kills what still runs after this long, which then shows as exit code 137. The default is ten minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs every container in `image`. A pod ends once the containers that hold chips have, or all if none does.
    pub fn run(&self, image: &Image) -> Vec<PodRecord> {
        let labels = &self.job["spec"]["template"]["spec"]["nodeSelector"];
        let node = json!({"kind": "Node", "metadata": {"name": "local", "labels": labels}});
        let objects = [&[node, self.job.clone()], &self.objects[..]].concat();
        let networks = Arc::<Networks>::default();
        let hosts = self.hosts.or(self.job["spec"]["parallelism"].as_u64()).unwrap_or(1);
        let pod = |index| Pod::new(self.pod(index), Site::Local(objects.clone()), networks.clone());
        let script = Script::new().run(image);
        let chooser: Chooser = Arc::new(move |_| script.clone());
        block_on(join_all((0..hosts).map(|index| finish(pod(index), chooser.clone(), self.timeout))))
    }

    /// What the Job controller and the scheduler would make.
    fn pod(&self, index: u64) -> Value {
        let job = self.job["metadata"]["name"].as_str().unwrap_or(text(&self.job["metadata"]["generateName"]));
        let mut pod = self.job["spec"]["template"].clone();
        let metadata = &mut pod["metadata"];
        metadata["name"] = json!(format!("{job}-{index}-local"));
        metadata["namespace"] = json!(self.job["metadata"]["namespace"].as_str().unwrap_or("default"));
        metadata["ownerReferences"] = json!([{"kind": "Job", "name": job, "uid": job}]);
        metadata["labels"]["job-name"] = json!(job);
        metadata["labels"]["batch.kubernetes.io/job-name"] = json!(job);
        pod["spec"]["nodeName"] = json!("local");
        if self.job["spec"]["completionMode"] == "Indexed" {
            pod["metadata"]["labels"][INDEX] = json!(index.to_string());
            pod["metadata"]["annotations"][INDEX] = json!(index.to_string());
            pod["spec"]["hostname"] = json!(format!("{job}-{index}"));
            for list in ["initContainers", "containers"] {
                for container in pod["spec"].get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                    push(&mut container["env"], json!({"name": "JOB_COMPLETION_INDEX", "value": index.to_string()}));
                }
            }
        }
        pod
    }
}

async fn finish(pod: Arc<Pod>, chooser: Chooser, timeout: Duration) -> PodRecord {
    let stop_the_rest = async {
        let (mut status, trainers) = (pod.status.subscribe(), pod.trainers());
        let ended = status.wait_for(|status| status.ended.is_some() || trainers.iter().all(|t| status.has_exited(t)));
        drop(tokio::time::timeout(timeout, ended).await);
        pod.stop(Duration::ZERO);
    };
    tokio::join!(pod.clone().run(chooser), stop_the_rest);
    PodRecord::of(&pod)
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(list) => list.push(item),
        None => *list = json!([item]),
    }
}
