//! Compiles the contracts with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=preflight");
    let mut files =
        fs::read_dir("preflight/v1")?.map(|entry| entry.map(|entry| entry.path())).collect::<Result<Vec<_>, _>>()?;
    files.sort();

    let descriptors = protox::compile(files, ["."])?;
    let encoded = descriptors.encode_to_vec();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), &encoded)?;

    let (mut methods, mut repeatable) = (Vec::new(), Vec::new());
    for file in &descriptors.file {
        for service in &file.service {
            let marked = service.method.iter().filter(|method| {
                let level = method.options.as_ref().and_then(|options| options.idempotency_level);
                level.is_some_and(|level| level != 0) && !method.client_streaming()
            });
            let path = |method: &str| format!("/{}.{}/{method}", file.package(), service.name());
            methods.extend(service.method.iter().map(|method| path(method.name())));
            repeatable.extend(marked.map(|method| path(method.name())));
        }
    }
    fs::write(out.join("methods.rs"), format!("&{methods:?}"))?;
    fs::write(out.join("repeatable.rs"), format!("&{repeatable:?}"))?;

    tonic_prost_build::configure()
        .compile_well_known_types(true)
        .extern_path(".google.protobuf", "::pbjson_types")
        .btree_map(".")
        .compile_fds(descriptors)?;
    pbjson_build::Builder::new().register_descriptors(&encoded)?.btree_map(["."]).build(&[".preflight"])?;
    Ok(())
}
