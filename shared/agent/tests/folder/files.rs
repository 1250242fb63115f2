use std::fs;
use std::path::Path;

use super::{MODEL, SETTINGS, TOOL, assert_problem, load, on_disk};
use threadline_agent::{Agent, read_folder};

const FILES: [(&str, &str); 5] = [
    ("agent.toml", "description = \"\"\"\nTwo\nlines é\"\"\"\n[model]\nprovider = \"demo\"\n"),
    ("instructions.md", "Be kind.\n\nGrüße.\n"),
    ("tools/deploy.toml", TOOL),
    ("skills/a/SKILL.md", "---\ndescription: Does a.\n---\nOne\nTwo\n"),
    ("schedules/daily.md", "---\ncron: 0 9 * * *\nchannel_id: C1\n---\nReport.\n"),
];

pub(crate) fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    on_disk(FILES.iter().chain(files).copied())
}

#[track_caller]
fn assert_same_as_clean(agent: Agent) {
    assert_eq!(format!("{agent:?}"), format!("{:?}", load(&FILES)));
}

#[test]
fn files_work_however_they_were_saved() {
    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    }
    let ways: [fn(&str) -> Vec<u8>; 7] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\n  \n{}\n\n", text.replace("---\n", "---  \n")).into(),
        |text| text.trim_end().into(),
        |text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    for save in ways {
        assert_same_as_clean(
            Agent::from_files(FILES.map(|(path, text)| (path, save(text))), SETTINGS).unwrap(),
        );
    }
}

#[test]
fn file_names_work_in_any_letter_case_and_with_either_slash() {
    let paths =
        ["Agent.TOML", "./INSTRUCTIONS.md", "Tools\\deploy.Toml", "SKILLS/a/skill.md", "Schedules/daily.MD"];
    assert_same_as_clean(
        Agent::from_files(paths.into_iter().zip(FILES.map(|(_, text)| text)), SETTINGS).unwrap(),
    );
}

#[test]
fn stray_files_are_neither_read_nor_bundled() {
    let strays = [
        ".env",
        "notes.txt",
        "target/big",
        "tools/.DS_Store",
        "tools/._deploy.toml",
        "tools/deploy.toml~",
        "tools/#deploy.toml#",
        "schedules/Thumbs.db",
        "skills/a/.git/config",
        "skills/__MACOSX/a.md",
    ];
    let dir = folder(&strays.map(|path| (path, "\0")));
    assert_eq!(read_folder(&dir).unwrap().len(), FILES.len());
    assert_same_as_clean(
        Agent::load(folder(&[("tools/README.md", "Ours."), ("skills/README.md", "Ours.")]), SETTINGS)
            .unwrap(),
    );
}

#[cfg(unix)]
#[test]
fn links_are_followed_and_loops_end() {
    use std::os::unix::fs::symlink;
    let (dir, shared) = (folder(&[]), folder(&[]));
    fs::remove_dir_all(dir.path().join("skills")).unwrap();
    symlink(shared.path().join("skills"), dir.path().join("skills")).unwrap();
    fs::create_dir(dir.path().join("subagents")).unwrap();
    symlink(dir.path(), dir.path().join("subagents/again")).unwrap();
    symlink("an editor's lock", dir.path().join("tools/.#deploy.toml")).unwrap();
    assert_same_as_clean(Agent::load(&dir, SETTINGS).unwrap());

    symlink("self.toml", dir.path().join("tools/self.toml")).unwrap();
    assert!(Agent::load(&dir, SETTINGS).unwrap_err().to_string().contains("self.toml: cannot be read"));
}

#[test]
fn what_is_too_large_or_no_text_is_refused_by_name() {
    let dir = folder(&[]);
    fs::File::create(dir.path().join("skills/a/video.mp4")).unwrap().set_len(11 << 20).unwrap();
    assert!(
        Agent::load(&dir, SETTINGS).unwrap_err().to_string().contains("video.mp4: is larger than the 10 MiB")
    );
    assert_problem(&[("instructions.md", &"x".repeat((1 << 20) + 1))], "instructions.md", "1 MiB");
    let latin1 = Agent::from_files(
        [("agent.toml", MODEL.as_bytes()), ("instructions.md", b"Hi\nGr\xfc\xdfe")],
        SETTINGS,
    );
    assert_eq!(latin1.unwrap_err().to_string(), "instructions.md:2: is not UTF-8 text; save it as UTF-8");
}

#[test]
fn a_problem_on_disk_has_a_path_that_can_be_opened() {
    let dir = folder(&[("tools/t.toml", "=")]);
    assert!(Path::new(&Agent::load(&dir, SETTINGS).unwrap_err().problems[0].file).is_file());
    assert!(
        Agent::load(dir.path().join("none"), SETTINGS)
            .unwrap_err()
            .to_string()
            .contains("none: no such folder")
    );
}
