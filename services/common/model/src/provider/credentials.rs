//! Keys and tokens, from the variables that each provider's own SDK reads.

use std::{fs, path::Path, sync::Arc};

use gcp_auth::{CustomServiceAccount, TokenProvider};
use preflight_core::yaml::decode;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Provider, retry::Failure};
use crate::SettingsError;

const KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

/// Has no `Debug`, so that nothing which holds it can print it by accident.
pub enum Credentials {
    /// A server of one's own may need none.
    None,
    Key {
        variable: &'static str,
        key: String,
    },
    /// Without a key file, tokens come from gcloud's login or the metadata server.
    Google {
        key_file: Option<Value>,
        tokens: OnceCell<Arc<dyn TokenProvider>>,
    },
}

impl Credentials {
    /// Reads variables and a key file, and calls nobody.
    pub fn find(
        provider: Provider,
        own_server: bool,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, SettingsError> {
        let (names, wanted): (&[&'static str], _) = match provider {
            Provider::Gemini => (&["GOOGLE_API_KEY", "GEMINI_API_KEY"], "a key in GOOGLE_API_KEY or GEMINI_API_KEY"),
            Provider::Anthropic => (&["ANTHROPIC_API_KEY"], "a key in ANTHROPIC_API_KEY"),
            Provider::Openai => (&["OPENAI_API_KEY"], "a key in OPENAI_API_KEY, or --model-base-url"),
            Provider::Vertex => {
                let key_file = variable(KEY_FILE).map(|path| read_key_file(path.as_ref())).transpose()?;
                return Ok(Self::Google { key_file, tokens: OnceCell::new() });
            }
        };
        match names.iter().find_map(|name| Some((*name, variable(name)?))) {
            Some((variable, key)) if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self::Key { variable, key }),
            Some((variable, _)) => Err(SettingsError::unusable(variable, "a key is ASCII text with no spaces")),
            None if own_server => Ok(Self::None),
            None => Err(SettingsError::Needs(format!("--provider {provider}"), wanted)),
        }
    }

    /// The project that a Google key file belongs to.
    pub fn project(&self) -> Option<String> {
        let Self::Google { key_file: Some(key_file), .. } = self else { return None };
        key_file["project_id"].as_str().map(String::from)
    }

    /// What to do when the provider turns these down.
    pub fn advice(&self) -> String {
        match self {
            Self::None => "no key was sent, as the provider's variable is not set".into(),
            Self::Key { variable, .. } => format!("check {variable}"),
            Self::Google { .. } => "check that the Google account may use Vertex AI in this project".into(),
        }
    }

    /// The key, or a token that has not expired.
    pub async fn secret(&self) -> Result<Option<String>, Failure> {
        let (key_file, tokens) = match self {
            Self::None => return Ok(None),
            Self::Key { key, .. } => return Ok(Some(key.clone())),
            Self::Google { key_file, tokens } => (key_file, tokens),
        };
        let source = async || match key_file {
            Some(key_file) => Ok(Arc::new(CustomServiceAccount::from_json(&key_file.to_string())?) as _),
            None => gcp_auth::provider().await,
        };
        let token = async { tokens.get_or_try_init(source).await?.token(&[SCOPE]).await };
        let doing = format!("no Google access token; check {KEY_FILE}, Workload Identity or gcloud's login");
        Ok(Some(token.await.map_err(|error| Failure::of_error(&doing, &error))?.as_str().into()))
    }
}

fn read_key_file(path: &Path) -> Result<Value, SettingsError> {
    // The variable's value stays out of the message, since people put the key itself there.
    let refuse = |problem: String| SettingsError::unusable(&format!("the file that {KEY_FILE} names"), problem);
    let bytes = fs::read(path).map_err(|error| refuse(error.to_string()))?;
    let text = decode(&bytes).map_err(|error| refuse(error.to_string()))?;
    let key_file: Value = serde_json::from_str(&text).map_err(|error| refuse(format!("it is not JSON: {error}")))?;
    if key_file["type"] != "service_account" {
        return Err(refuse("it is not a service account's key; for gcloud's login, leave the variable unset".into()));
    }
    Ok(key_file)
}
