//! The first release, built from the git history.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

const COMMIT: &str = "c5e3deaca0db7134b3a2e67ff05bb9e120dd1ea5";
const EXAMPLES: [&str; 3] = ["causal", "clock", "total"];

static SOURCE: LazyLock<PathBuf> = LazyLock::new(|| {
    let (source, archive) = (scratch().join("source"), scratch().join("source.tar"));
    fs::create_dir_all(&source).unwrap();
    run(Command::new("git").args(["archive", COMMIT, "-o"]).arg(&archive).current_dir(workspace()));
    run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&source));
    source
});

/// The path of its command.
pub(crate) static RELEASE: LazyLock<String> = LazyLock::new(|| {
    run(cargo(&SOURCE).args(["--locked", "--bin", "ordercast"]));
    scratch().join("target/debug/ordercast").display().to_string()
});

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn scratch() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("first-release")
}

/// Without optimisation it builds in a third of the time, and still keeps up with these tests.
fn cargo(project: &Path) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.arg("build").arg("--target-dir").arg(scratch().join("target")).current_dir(project);
    command.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "0");
    command
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "builds the first release"]
fn the_examples_of_the_release_compile_unchanged_against_this_code() {
    let (project, here) = (scratch().join("examples"), workspace().display());
    fs::create_dir_all(project.join("examples")).unwrap();
    let folders = EXAMPLES.iter().chain(&["node"]).map(|it| SOURCE.join(it).join("examples"));
    for example in folders.flat_map(|folder| fs::read_dir(folder).unwrap()).map(Result::unwrap) {
        fs::copy(example.path(), project.join("examples").join(example.file_name())).unwrap();
    }
    assert_eq!(fs::read_dir(project.join("examples")).unwrap().count(), 6);
    let crates =
        EXAMPLES.map(|it| format!("ordercast-{it} = {{ path = '{here}/{it}' }}\n")).concat();
    let manifest = format!(
        "[workspace]\n[package]\nname = 'examples'\nedition = '2024'\n[dependencies]\n{crates}\
         ordercast = {{ path = '{here}/node', default-features = false }}\n\
         serde = {{ version = '1', features = ['derive'] }}\nserde_json = '1'\n\
         tokio = {{ version = '1', features = ['io-std', 'macros', 'rt-multi-thread'] }}\n"
    );
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::copy(workspace().join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    run(cargo(&project).arg("--examples"));
}
