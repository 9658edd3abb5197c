//! Generates the protocol's types from `proto/`, without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(["hutch.proto"], ["proto"])?;
    // Without `Debug`, no request can carry its password into a log.
    prost_build::Config::new().bytes(["."]).skip_debug(["."]).disable_comments(["."]).compile_fds(files)?;
    Ok(())
}
