//! A value made from files that may be replaced while we run, as a kubelet replaces tokens and certificates.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use preflight_core::yaml;
use tokio::time::Instant;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A file of credentials that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{files}: {cause}")]
pub struct FileError {
    files: String,
    cause: String,
}

type Parse<T, const N: usize> = fn(&[String; N]) -> Result<T, String>;

/// What `N` files stand for now. While they are missing, half written or do not belong together, the last value stays.
pub(crate) struct Watched<T, const N: usize = 1> {
    /// `None` for what can be read only once, such as a pipe.
    source: Option<([PathBuf; N], Parse<T, N>)>,
    state: Mutex<State<T, N>>,
}

struct State<T, const N: usize> {
    value: Arc<T>,
    texts: Result<[String; N], String>,
    read_at: Instant,
}

impl<T, const N: usize> Watched<T, N> {
    pub(crate) fn fixed(value: T) -> Self {
        let state = State { value: Arc::new(value), texts: Err(String::new()), read_at: Instant::now() };
        Self { source: None, state: Mutex::new(state) }
    }

    pub(crate) fn open(paths: [&Path; N], parse: Parse<T, N>) -> Result<Self, FileError> {
        let paths = paths.map(Path::to_owned);
        let unusable = |cause| FileError { files: names(&paths), cause };
        let texts = read_all(&paths).map_err(unusable)?;
        let value = Arc::new(parse(&texts).map_err(unusable)?);
        let source = paths.iter().all(|path| path.is_file()).then_some((paths, parse));
        Ok(Self { source, state: Mutex::new(State { value, texts: Ok(texts), read_at: Instant::now() }) })
    }

    pub(crate) fn current(&self) -> Arc<T> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((paths, parse)) = self.source.as_ref().filter(|_| state.read_at.elapsed() >= LOOK_EVERY) {
            let texts = read_all(paths);
            if texts != state.texts {
                match texts.as_ref().map_err(String::clone).and_then(parse) {
                    Ok(value) => state.value = Arc::new(value),
                    Err(cause) => tracing::warn!("{}: {cause}; what was read before stays in use", names(paths)),
                }
            }
            (state.texts, state.read_at) = (texts, Instant::now());
        }
        state.value.clone()
    }
}

fn names(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" and ")
}

fn read_all<const N: usize>(paths: &[PathBuf; N]) -> Result<[String; N], String> {
    let mut texts = [const { String::new() }; N];
    for (text, path) in texts.iter_mut().zip(paths) {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        if read.map_err(|error| error.to_string())? > yaml::MAX_BYTES {
            return Err(format!("it is larger than the limit of {} MiB", yaml::MAX_BYTES >> 20));
        }
        *text = yaml::decode(&bytes).map_err(|refusal| refusal.message)?;
    }
    Ok(texts)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_replaced_file_is_picked_up_and_a_broken_one_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("number");
        fs::write(&path, "\u{feff}1").unwrap();
        let watched = Watched::open([&path], |[text]| text.parse::<u8>().map_err(|error| error.to_string())).unwrap();
        for (text, expected) in [(Some("2"), 2), (Some("half"), 2), (None, 2), (Some("3"), 3)] {
            text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
            tokio::time::advance(LOOK_EVERY).await;
            assert_eq!(*watched.current(), expected);
        }
    }
}
