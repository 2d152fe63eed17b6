//! Generates the gRPC code with protox, so that no system `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: [&str; 4] = ["certificate.proto", "egress.proto", "labhost.proto", "tunnel.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={file}");
    }
    let descriptors = protox::compile(FILES, ["."])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let messages = descriptors.file.iter().flat_map(|file| &file.message_type);
    let spec_fields = messages.filter(|message| message.name() == "LabSpec").flat_map(|m| &m.field);
    let newest = spec_fields.map(|field| field.number()).max().ok_or("there is no LabSpec")?;
    fs::write(out.join("spec_version.rs"), newest.to_string())?;
    // Specs are stored as JSON in the database, the ledger and Docker's labels. `default` lets a
    // stored spec open after a field is added.
    let stored = "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]";
    tonic_prost_build::configure()
        .codec_path("crate::codec::CountingCodec")
        .btree_map(".")
        .bytes("TunnelRequest.data")
        .bytes("TunnelResponse.data")
        .message_attribute("LabSpec", stored)
        .message_attribute("Failure", stored)
        .message_attribute("Deadline", stored)
        // Warm labs are matched by their stored spec, so an unused key must not change it.
        .field_attribute("LabSpec.nested", "#[serde(skip_serializing_if = \"std::ops::Not::not\")]")
        .compile_fds(descriptors)?;
    Ok(())
}
