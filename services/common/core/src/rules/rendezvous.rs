//! A preflight's hosts must meet on one of their own. An address that survived renaming is production's, and ranks that
//! reached it could join a live job.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::config_maps::Copy;
use crate::{json::Json, kinds::Role, pod, stop::Stop, template::NAME};

pub(crate) static MEETING_PLACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?i-u:rdzv[-_]endpoint|master[-_]addr|main_process_ip|coordinator[-_](?:address|ip))[= ]["']?([A-Za-z0-9_][A-Za-z0-9_.-]*)(?:$|[:"' \n;])"#,
    )
    .expect("the pattern is valid")
});

pub(super) fn check(roles: &[Role], maps: &[Copy]) -> Result<(), Stop> {
    let spelled = |container: &Value| {
        let variables = container["env"].items().iter();
        let variables = variables.flat_map(|it| [it.at("name").text(), "=", it.at("value").text(), " "]);
        let words = container["command"].texts().chain(container["args"].texts()).flat_map(|word| [word, " "]);
        Vec::from_iter(variables.chain(words)).concat()
    };
    let scripts = maps.iter().flat_map(|map| map.contents["data"].entries()).filter(|(file, _)| !file.ends_with(".py"));
    let commands = roles.iter().flat_map(|role| pod::containers(&role.template)).map(spelled);
    for text in commands.chain(scripts.map(|(_, text)| text.text().to_owned())) {
        let is_own = |host: &str| host.contains(NAME) || matches!(host, "localhost" | "127.0.0.1" | "0.0.0.0");
        // In prose and in Python the word after the name is no address.
        let is_address = |host: &str| host.contains(['-', '.']);
        let mut hosts = MEETING_PLACE.captures_iter(&text).filter_map(|found| Some(found.get(1)?.as_str()));
        if let Some(host) = hosts.find(|host| is_address(host) && !is_own(host)) {
            return Err(Stop::declined(
                format!("the hosts meet at {host}, which is not one of the job's own pods"),
                "Have them meet on the first pod, by its name under the job's subdomain.",
            ));
        }
    }
    Ok(())
}
