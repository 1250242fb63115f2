use std::fs;

use threadline_agent::{Agent, Bundle, read_folder};

use super::files::folder;
use super::{MODEL, SETTINGS, assert_problem, load, on_disk};

const FILES: [(&str, &str); 7] = [
    ("Knowledge/hr/leave.md", "All have 28 days of leave."),
    ("Knowledge/menu.pdf", "%PDF-Soup"),
    ("Knowledge/~$menu.docx", "\0"),
    ("Knowledge/.obsidian/app.json", "{}"),
    ("subagents/it/agent.toml", "description = \"Fixes things.\""),
    ("subagents/it/instructions.md", "Help."),
    ("subagents/it/knowledge/vpn.md", "Restart the VPN."),
];

fn found(agent: &Agent, query: &str) -> Vec<String> {
    let index = agent.knowledge.as_ref().unwrap().index().unwrap();
    index.search(query, 5).unwrap().hits.iter().map(|hit| hit.entry.path.clone()).collect()
}

#[test]
fn a_document_turns_the_search_on_for_its_own_agent_only() {
    let searches = |agent: &Agent| agent.builtin_tools.contains("search_knowledge");
    assert!(!searches(&load(&[("knowledge/.gitkeep", "")])));
    let agent = load(&FILES[2..]);
    assert!(!searches(&agent) && searches(&agent.subagents["it"]));
    let agent = load(&FILES);
    assert_eq!(found(&agent, "leave vpn"), ["hr/leave.md"]);
    assert_eq!(found(&agent.subagents["it"], "leave vpn"), ["vpn.md"]);
    assert_problem(&[("Knowledge/a.md", "A"), ("knowledge/b.md", "B")], "knowledge/", "only in case");
}

#[test]
fn a_bundle_has_one_file_for_each_folder_and_it_holds_the_text_of_documents() {
    let bundle = Bundle::of(read_folder(folder(&FILES)).unwrap(), |_| Ok("Soup".into())).unwrap();
    let indexes: Vec<_> = bundle.indexes.iter().map(|(path, _)| path).collect();
    assert_eq!(indexes, ["Knowledge/.threadline-index", "subagents/it/knowledge/.threadline-index"]);
    let dir = on_disk(bundle.files.iter().chain(&bundle.indexes).cloned());
    let agent = Agent::load_deployed(&dir, SETTINGS).unwrap();
    assert_eq!([found(&agent, "soup"), found(&agent.subagents["it"], "vpn")], [["menu.pdf"], ["vpn.md"]]);
}

#[test]
fn a_deployed_agent_starts_without_reading_its_documents_and_says_what_it_cannot_index() {
    let approval = format!("{MODEL}[tools.approval]\nsearch_knowledge = \"always\"");
    let dir = folder(&[&FILES[..], &[("agent.toml", &approval)]].concat());
    let huge = dir.path().join("Knowledge/video.mp4");
    fs::File::create(&huge).unwrap().set_len(11 << 20).unwrap();
    assert!(Agent::load(&dir, SETTINGS).is_err());
    let agent = Agent::load_deployed(&dir, SETTINGS).unwrap();

    fs::remove_file(huge).unwrap();
    assert_eq!(found(&agent, "leave"), ["hr/leave.md"]);
    let [unreadable] = &agent.knowledge.unwrap().unreadable_files().unwrap()[..] else {
        panic!("not one file")
    };
    assert!(unreadable.file == "Knowledge/menu.pdf" && unreadable.message.contains("`threadline deploy`"));
}
