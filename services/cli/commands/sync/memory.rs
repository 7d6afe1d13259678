//! What the two sides last agreed on, by which a deletion is told from something new. It is kept in the library.

use std::collections::BTreeMap;

use preflight_controller::state::State;

use crate::failure::Result;

/// By the key of a preflight or recipe, the version that both sides had.
pub type Agreed = BTreeMap<String, String>;

/// Of one folder of one branch: by key, the repository's mark and the version agreed.
pub struct Memory {
    state: State,
    prefix: String,
    saved: BTreeMap<String, (String, String)>,
}

impl Memory {
    pub async fn load(state: State, prefix: String) -> Result<Self> {
        let saved = state.list(&prefix).await?.into_iter();
        let saved = saved.map(|(key, value)| (key.trim_start_matches(&prefix).to_owned(), value)).collect();
        Ok(Self { state, prefix, saved })
    }

    pub fn agreed(&self, mark: Option<&str>) -> Agreed {
        let ours = self.saved.iter().filter(|(_, (saved, _))| Some(saved.as_str()) == mark);
        ours.map(|(key, (_, version))| (key.clone(), version.clone())).collect()
    }

    pub async fn save(&mut self, mark: &str, agreed: &Agreed) -> Result<()> {
        for (key, _) in self.saved.extract_if(.., |key, _| !agreed.contains_key(key)).collect::<Vec<_>>() {
            self.state.remove(&format!("{}{key}", self.prefix)).await?;
        }
        for (key, version) in agreed {
            let value = (mark.to_owned(), version.clone());
            if self.saved.get(key) != Some(&value) {
                self.state.put(&format!("{}{key}", self.prefix), &value).await?;
                self.saved.insert(key.clone(), value);
            }
        }
        Ok(())
    }
}
