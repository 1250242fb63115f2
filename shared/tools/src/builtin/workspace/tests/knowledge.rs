//! `knowledge/`, through the search and through the workspace.

use serde_json::Value;

use super::*;
use crate::testing::{Asked, who_reads};

const LEAVE: &str =
    "---\r\nurl: https://wiki.example.com/leave\r\n---\r\n# Leave\r\n\r\nAll have 28 SECRETDAYS.\r\n";
const FILES: [(&str, &str); 4] = [
    ("knowledge/hr/leave.md", LEAVE),
    ("knowledge/menu.pdf", "%PDF-Soup on Mondays."),
    ("knowledge/scan.pdf", "%PDF-"),
    ("knowledge/#general.txt", "Chatter."),
];

fn read_document(bytes: &[u8]) -> Result<String, String> {
    Some(String::from_utf8_lossy(&bytes[5..]).into_owned())
        .filter(|it| !it.is_empty())
        .ok_or("it is scanned".into())
}

fn rig_with(settings: &str, files: &[(&str, &str)]) -> (Rig, Arc<Mutex<Vec<Asked>>>) {
    let mut rig = Rig::new(&format!("[tools]\nenable = [\"glob\", \"grep\"]\n{settings}"), files);
    rig.agent.knowledge.iter().for_each(|knowledge| knowledge.read_documents_with(read_document));
    let asked = rig.deliver(who_reads);
    (rig, asked)
}

/// Every way to the document's text or its name.
fn ways_in() -> [(&'static str, Value); 8] {
    [
        ("search_knowledge", json!({ "query": "leave" })),
        ("read_file", json!({ "path": "/knowledge/hr/leave.md" })),
        ("read_file", json!({ "path": "../tmp/../knowledge/hr/leave.md" })),
        ("read_file", json!({ "path": "link/hr/leave.md" })),
        ("bash", json!({ "command": "grep -r 28 /knowledge" })),
        ("bash", json!({ "command": "find /knowledge -name 'l*'" })),
        ("grep", json!({ "pattern": "have 28", "path": "/" })),
        ("glob", json!({ "pattern": "/**/l*.md" })),
    ]
}

#[tokio::test]
async fn a_search_gives_passages_with_their_path_and_url_and_names_what_it_could_not_read() {
    let (rig, _) = rig_with("", &FILES);
    let search = async |query| rig.json(&ana(), "search_knowledge", json!({ "query": query })).await;
    let passage = json!({"headings": "Leave", "lines": "4-6", "text": "# Leave\n\nAll have 28 SECRETDAYS."});
    let expected = json!({
        "results": [{"path": "/knowledge/hr/leave.md", "url": "https://wiki.example.com/leave", "passages": [passage]}],
        "matching_files": 1,
        "notes": ["The text of these files was not searched: /knowledge/scan.pdf (it is scanned)."],
    });
    assert_eq!(search("How much leave is there?").await, expected);
    assert_eq!(search("soup").await["results"][0]["path"], "/knowledge/menu.pdf");
    assert_eq!(search("chatter").await["results"][0]["path"], "/knowledge/#general.txt");
    assert_eq!(search("zebra").await["notes"][0], "No document has any of these words.");
    assert_has(failure(rig.call(&ana(), "search_knowledge", json!({ "query": " " })).await), "Give a query");
}

#[tokio::test]
async fn the_documents_are_in_the_workspace_and_cannot_be_changed() {
    let (rig, _) = rig_with("", &FILES);
    let lines = json!({ "path": "/knowledge/hr/leave.md", "offset": 4 });
    assert_eq!(rig.call(&ana(), "read_file", lines).await.unwrap(), "# Leave\n\nAll have 28 SECRETDAYS.\n");
    assert_eq!(rig.read("/knowledge/menu.pdf").await.unwrap(), "Soup on Mondays.");
    assert_eq!(
        rig.sh("grep -c 'DAYS.$' /knowledge/hr/*.md; head -c 5 /knowledge/menu.pdf").await,
        "1\n%PDF-"
    );
    assert_has(failure(rig.write("/knowledge/new.md", "x").await), "Read-only");
    let attempts = "rm -rf /knowledge/hr; echo x > /knowledge/menu.pdf; mv /knowledge/scan.pdf .";
    assert_has(rig.sh(attempts).await, "Read-only");
    assert_eq!(rig.sh("find /knowledge -type f | wc -l").await.trim(), "4");
}

#[tokio::test]
async fn only_a_members_turn_in_our_own_channel_has_the_documents_by_any_way() {
    let (rig, _) = rig_with("", &FILES);
    for channel in ["C1", "G1", "D1", "CSHARED", "GSHARED", "CDARK"] {
        let link = json!({ "command": "ln -s /knowledge link" });
        rig.call(&by("UANA", channel, "1.1"), "bash", link).await.unwrap();
        for person in ["UANA", "UGUEST", "UOUT", "UDARK"] {
            let is_allowed = person == "UANA" && channel.ends_with('1');
            for (name, input) in ways_in() {
                let (text, is_personal) = rig.outcome(&by(person, channel, "1.1"), name, input).await;
                let has_document = text.contains("SECRETDAYS") || text.contains("/knowledge/hr/leave.md");
                let is_told = text.contains("the knowledge folder is not available here");
                let seen = (has_document, is_personal, is_told);
                assert_eq!(
                    seen,
                    (is_allowed, is_allowed, !is_allowed),
                    "{person} in {channel}, {name}: {text}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_guest_cannot_read_the_copy_that_a_member_made() {
    let (rig, _) = rig_with("", &FILES);
    rig.sh("echo shared > plain.txt; ls /").await;
    rig.sh("cp /knowledge/hr/leave.md copy.md").await;
    let look = json!({ "command": "cat *" });
    assert_eq!(rig.call(&by("UGUEST", "C1", "100.1"), "bash", look).await.unwrap(), "shared\n");
    assert_has(rig.sh("cat *").await, "SECRETDAYS");
}

#[tokio::test]
async fn other_files_cost_no_look_up_and_an_agent_without_documents_makes_none() {
    let (rig, asked) = rig_with("", &FILES);
    rig.write("a.txt", "one").await.unwrap();
    rig.read("a.txt").await.unwrap();
    rig.call(&ana(), "grep", json!({ "pattern": "one" })).await.unwrap();
    assert!(asked.lock().unwrap().is_empty());

    let (rig, asked) = rig_with("", &[]);
    rig.sh("ls /").await;
    assert!(asked.lock().unwrap().is_empty());
    assert!(rig.toolkit.tools().iter().all(|tool| tool.spec().name != "search_knowledge"));
}

#[tokio::test]
async fn a_large_folder_is_stored_once_for_all_processes() {
    let large = "- ".repeat(600_000);
    let (rig, _) = rig_with("", &[("knowledge/large.txt", &large)]);
    let puts = rig.watch_puts();
    for process in [rig.other_process(), rig.other_process()] {
        assert_eq!(process.sh("head -c 3 /knowledge/large.txt").await, "- -");
    }
    assert_eq!(rig.sizes(&puts).await.iter().filter(|size| **size == large.len()).count(), 1);
}

#[tokio::test]
async fn a_channels_own_tools_open_the_documents_to_all_there_or_close_them_to_all() {
    let settings =
        "[slack.channels.CSHARED]\ntools = [\"search_knowledge\"]\n[slack.channels.C1]\ntools = [\"bash\"]";
    let (rig, asked) = rig_with(settings, &FILES);
    for (person, channel, is_open) in
        [("UOUT", "CSHARED", true), ("UGUEST", "CSHARED", true), ("UANA", "C1", false)]
    {
        let call = by(person, channel, "1.1");
        rig.call(&call, "bash", json!({ "command": "ln -sf /knowledge link" })).await.unwrap();
        for (name, input) in ways_in() {
            let (text, is_personal) = rig.outcome(&call, name, input).await;
            let has_document = text.contains("SECRETDAYS") || text.contains("/knowledge/hr/leave.md");
            let is_told = text.contains("not among this channel's tools");
            assert_eq!((has_document, is_personal, is_told), (is_open, false, !is_open), "{name}: {text}");
        }
    }
    assert!(asked.lock().unwrap().is_empty());
}
