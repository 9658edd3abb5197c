//! The part of `protobuf-build`'s interface that `raft-proto` calls, on top of protox instead of protoc.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use protobuf::Message;
use protobuf::descriptor::FileDescriptorSet;
use protobuf_codegen::Customize;

const MODULE_NAME: &str = "eraftpb";

#[derive(Default)]
pub struct Builder {
    includes: Vec<String>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Has no effect: the only file is `eraftpb.proto`, and its directory is among the includes.
    pub fn search_dir_for_protos(&mut self, _directory: &str) -> &mut Self {
        self
    }

    pub fn includes(&mut self, includes: &[String]) -> &mut Self {
        self.includes = includes.to_vec();
        self
    }

    /// Adds `rustproto.proto`. protox has Google's files built in.
    pub fn include_google_protos(&mut self) -> &mut Self {
        self.includes.push(format!("{}/include", env!("CARGO_MANIFEST_DIR")));
        self
    }

    /// Writes the module to `$OUT_DIR/protos`. Panics on an error, which fails the build.
    pub fn generate(&self) {
        self.write_module().expect("cannot generate the Raft message types");
    }

    fn write_module(&self) -> Result<(), Box<dyn Error>> {
        let file_name = format!("{MODULE_NAME}.proto");
        let mut compiler = protox::Compiler::new(&self.includes)?;
        compiler.include_imports(true).open_file(&file_name)?;
        let descriptors = FileDescriptorSet::parse_from_bytes(&compiler.encode_file_descriptor_set())?;
        let output_directory = PathBuf::from(env::var("OUT_DIR")?).join("protos");
        fs::create_dir_all(&output_directory)?;
        protobuf_codegen::gen_and_write(
            descriptors.get_file(),
            &[file_name],
            &output_directory,
            &Customize::default(),
        )?;
        Ok(fs::write(output_directory.join("mod.rs"), format!("pub mod {MODULE_NAME};"))?)
    }
}
