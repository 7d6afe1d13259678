//! A preflight's hosts must meet on one of their own. An address that survived renaming is production's, and ranks that
//! reached it could join a live job.

use serde_json::Value;

use super::{config_maps::Copy, spelling::NAMING_THE_JOB};
use crate::{
    changes::distinct, command::meeting_places, glob, json::Json, kinds::Role, pod, stop::Stop, template::NAME,
};

/// The addresses that the trainers get, through whatever variables and files, before any host is renamed.
pub(super) struct Addresses<'a> {
    written_out: Vec<&'a str>,
    in_parts: Vec<&'a str>,
}

impl<'a> Addresses<'a> {
    pub fn of(hosts: &'a [String], roles: &[Role], maps: &[Copy]) -> Self {
        // One host has nobody to meet.
        let is_gang = roles.iter().map(Role::pods).sum::<u32>() > 1;
        let hosts = distinct(hosts.iter().map(String::as_str).filter(|host| is_gang && !host.contains(NAME)));
        let (written_out, in_parts) = hosts.into_iter().partition(|host| mentions(roles, maps, host));
        Self { written_out, in_parts }
    }

    /// Once the hosts are renamed.
    pub fn check(self, roles: &[Role], maps: &[Copy]) -> Result<(), Stop> {
        let survivor = || self.written_out.iter().find(|host| mentions(roles, maps, host)).map(|host| host.to_string());
        if let Some(host) = beside_its_key(roles, maps).or_else(survivor) {
            return Err(Stop::declined(
                format!("the hosts meet at {host}, which is not one of the job's own pods"),
                "Have them meet on the first pod, by its name under the job's subdomain.",
            ));
        }
        let mut variables = containers(roles).flat_map(|container| container["env"].items());
        let has_new_name = |it: &Value| it.at("value") == NAME && glob::any(&NAMING_THE_JOB, it.at("name").text());
        match self.in_parts.first() {
            Some(host) if !variables.any(has_new_name) => Err(Stop::declined(
                format!("the hosts meet at {host}, which is put together from parts, and so cannot be renamed"),
                "Write the address out, or have a variable named JOBSET_NAME hold the job's name.",
            )),
            _ => Ok(()),
        }
    }
}

fn containers(roles: &[Role]) -> impl Iterator<Item = &Value> {
    roles.iter().flat_map(|role| pod::containers(&role.template))
}

fn mentions(roles: &[Role], maps: &[Copy], host: &str) -> bool {
    containers(roles).chain(maps.iter().map(|map| &map.contents)).any(|object| object.mentions(host))
}

/// Another's address in any container or script, whether or not a trainer is seen to get it.
fn beside_its_key(roles: &[Role], maps: &[Copy]) -> Option<String> {
    let spelled = |container: &Value| {
        let variables = container["env"].items().iter();
        let variables = variables.flat_map(|it| [it.at("name").text(), "=", it.at("value").text(), " "]);
        let words = container["command"].texts().chain(container["args"].texts()).flat_map(|word| [word, " "]);
        Vec::from_iter(variables.chain(words)).concat()
    };
    let scripts = maps.iter().flat_map(|map| map.contents["data"].entries()).filter(|(file, _)| !file.ends_with(".py"));
    let mut texts = containers(roles).map(spelled).chain(scripts.map(|(_, text)| text.text().to_owned()));
    texts.find_map(|text| meeting_places(&text).find(|host| !host.contains(NAME)).map(str::to_owned))
}
