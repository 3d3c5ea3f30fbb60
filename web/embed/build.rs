//! Compiles the dashboard to WebAssembly with a second cargo, and lists its files for `include_bytes!`.
//!
//! `CITYPRO_WASM_TOOLCHAIN` names a toolchain's folder to use in place of the current one, and
//! `CITYPRO_WASM_TARGET_DIR` the folder to build in.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use wasm_bindgen_cli_support::Bindgen;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TARGET: &str = "wasm32-unknown-unknown";

fn main() -> Result<()> {
    let (here, out) = (variable("CARGO_MANIFEST_DIR")?, variable("OUT_DIR")?);
    for input in ["missing.html", "../src", "../assets", "../Cargo.toml", "../../common/model/src"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let toolchain = Toolchain::find()?;
    let mut files = Vec::new();
    if toolchain.has_target()? {
        let bindings = out.join("bindings");
        let wasm = toolchain.compile(&here.join("../Cargo.toml"), &target_dir(&out))?;
        Bindgen::new()
            .input_path(wasm)
            .out_name("dashboard")
            .web(true)?
            .remove_name_section(true)
            .generate(&bindings)?;
        list_files(&bindings, "", &mut files)?;
        list_files(&here.join("../assets"), "", &mut files)?;
    } else {
        println!(
            "cargo::warning=building without the dashboard, which needs the {TARGET} target; `scripts/run` gets it"
        );
        files.push(("/index.html".to_owned(), here.join("missing.html")));
    }

    let mut source = String::from("&[\n");
    for (url, path) in files {
        // No path is absolute, since Cargo keeps this list when the checkout moves or shares its target folder.
        let (root, below) = match path.strip_prefix(&out) {
            Ok(below) => ("OUT_DIR", below),
            Err(_) => ("CARGO_MANIFEST_DIR", path.strip_prefix(&here)?),
        };
        let bytes = format!("include_bytes!(concat!(env!({root:?}), '/', {below:?}))");
        writeln!(source, "({url:?}, {:?}, {bytes}),", content_type(&url))?;
    }
    Ok(fs::write(out.join("files.rs"), source + "]\n")?)
}

struct Toolchain {
    cargo: PathBuf,
    rustc: PathBuf,
}

impl Toolchain {
    fn find() -> Result<Self> {
        Ok(match setting("CITYPRO_WASM_TOOLCHAIN") {
            Some(folder) => Self { cargo: folder.join("bin/cargo"), rustc: folder.join("bin/rustc") },
            None => Self { cargo: variable("CARGO")?, rustc: variable("RUSTC")? },
        })
    }

    fn has_target(&self) -> Result<bool> {
        let answer = Command::new(&self.rustc).args(["--print", "sysroot"]).output();
        let answer = answer.map_err(|error| format!("{} cannot be run: {error}", self.rustc.display()))?;
        let targets = Path::new(String::from_utf8(answer.stdout)?.trim()).join("lib/rustlib");
        let has_target = targets.join(TARGET).exists();
        if !has_target {
            // Adding the target later then brings the dashboard with the next build.
            println!("cargo::rerun-if-changed={}", targets.display());
        }
        Ok(has_target)
    }

    /// Gives the path of the WebAssembly module.
    fn compile(&self, manifest: &Path, target_dir: &Path) -> Result<PathBuf> {
        let mut cargo = Command::new(&self.cargo);
        cargo.args(["build", "--locked", "--target", TARGET]);
        cargo.arg("--manifest-path").arg(manifest).arg("--target-dir").arg(target_dir);
        let profile = env::var("PROFILE")?;
        if profile == "release" {
            // wasm-bindgen reads sections that a full strip removes.
            cargo
                .arg("--release")
                .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "s")
                .env("CARGO_PROFILE_RELEASE_STRIP", "debuginfo");
        }
        // The outer build's flags are for another target. Erasing Leptos's view types makes it compile far sooner.
        cargo.env("RUSTC", &self.rustc).env("CARGO_ENCODED_RUSTFLAGS", "--cfg\u{1f}erase_components");
        for inherited in ["RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS"] {
            cargo.env_remove(inherited);
        }
        if !cargo.status()?.success() {
            return Err("the dashboard did not compile".into());
        }
        Ok(target_dir.join(TARGET).join(profile).join("citypro_web.wasm"))
    }
}

/// Never the outer build's own folder, whose lock the outer cargo holds.
fn target_dir(out: &Path) -> PathBuf {
    let outer = out.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists()).unwrap_or(out);
    setting("CITYPRO_WASM_TARGET_DIR").unwrap_or_else(|| outer.join("dashboard"))
}

fn list_files(folder: &Path, url: &str, files: &mut Vec<(String, PathBuf)>) -> Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<std::io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let url = format!("{url}/{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            list_files(&entry.path(), &url, files)?;
        } else if !url.contains("/.") {
            files.push((url, entry.path()));
        }
    }
    Ok(())
}

fn content_type(url: &str) -> &'static str {
    match url.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("html") => "text/html; charset=utf-8",
        Some("js" | "mjs") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => "text/plain; charset=utf-8",
    }
}

fn variable(name: &str) -> Result<PathBuf> {
    Ok(env::var_os(name).ok_or_else(|| format!("cargo did not set {name}"))?.into())
}

fn setting(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
