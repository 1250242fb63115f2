mod knowledge;
#[cfg(target_os = "linux")]
mod machine;
mod personal;
mod reading;
mod sandbox;

use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use threadline_local_ports::{Fault, Verdict};
use threadline_ports::Blobs;
use threadline_protocol::{Attachment, BlobKey, TaskId, digest};
use threadline_workspace::{Kind, Node};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::testing::{Rig, ana, assert_has, by, failure};
use crate::{Invocation, Toolkit};

fn rig() -> Rig {
    Rig::new("[tools]\nenable = [\"glob\", \"grep\"]", &[])
}

impl Rig {
    async fn bash(&self, command: &str) -> Result<String, ToolError> {
        self.call(&ana(), "bash", json!({ "command": command })).await
    }

    async fn sh(&self, command: &str) -> String {
        self.bash(command).await.unwrap()
    }

    async fn write(&self, path: &str, content: &str) -> Result<String, ToolError> {
        self.call(&ana(), "write_file", json!({ "path": path, "content": content })).await
    }

    async fn read(&self, path: &str) -> Result<String, ToolError> {
        self.call(&ana(), "read_file", json!({ "path": path })).await
    }

    /// Stores a file as delivery does, and puts it in the workspace.
    async fn attach(&self, name: &str, bytes: impl Into<Bytes>) -> (String, Attachment) {
        let (bytes, workspace) = (bytes.into(), ana().workspace);
        let blob = BlobKey::new(format!("{}attachments/{}", workspace.blob_prefix(), digest(&[name])));
        let file = Attachment {
            name: name.into(),
            media_type: "any/any".into(),
            size_bytes: bytes.len() as u64,
            blob,
        };
        self.local.blobs.put(&file.blob, bytes).await.unwrap();
        Toolkit::attach(&self.services, &workspace, std::slice::from_ref(&file), &fence()).await.unwrap();
        (attachment_path(&file), file)
    }

    /// The keys of the blobs that are put from now on.
    fn watch_puts(&self) -> Arc<Mutex<Vec<BlobKey>>> {
        let keys = Arc::new(Mutex::new(Vec::new()));
        let seen = keys.clone();
        self.local.probe.set_hook(move |call| {
            seen.lock().unwrap().extend((call.operation == "PutObject").then(|| BlobKey::new(call.resource)));
            Verdict::default()
        });
        keys
    }

    async fn sizes(&self, keys: &Mutex<Vec<BlobKey>>) -> Vec<usize> {
        let (keys, mut sizes) = (keys.lock().unwrap().clone(), Vec::new());
        for key in keys {
            sizes.extend(self.local.blobs.get(&key).await.unwrap().map(|bytes| bytes.len()));
        }
        sizes
    }
}

#[tokio::test]
async fn the_shell_runs_the_usual_text_tools() {
    let rig = rig();
    let script =
        r#"echo '[{"n":2},{"n":40}]' | jq '.[].n' | sort -n | awk '{s+=$1} END {print s}' | tee /dev/null"#;
    assert_eq!(rig.sh(script).await, "42\n");
    assert_eq!(
        rig.sh("pwd; echo ~; echo oops >&2; exit 3").await,
        "/workspace\n/workspace\noops\n[Exit code 3]"
    );
    assert!(rig.sh("head -c 4 /dev/urandom | wc -c").await.starts_with("4\n"));
    assert_has(rig.sh("python3 -c 'import os; os.write(1, bytes([233]))'").await, "not UTF-8");
    assert_eq!(rig.sh("true").await, "[No output]");
}

#[tokio::test]
async fn files_folders_links_and_modes_outlive_the_process() {
    let rig = rig();
    rig.sh("mkdir -p a/empty; seq 1000 > a/n; printf '\\xff' > bin; ln -s a/n link; echo 'echo ran' > s; chmod +x s").await;
    let later = rig.other_process();
    assert_eq!(later.sh("ls a; tail -1 link; base64 bin; ./s").await, "empty\nn\n1000\n/w==\nran\n");
    assert!(later.read("link").await.unwrap().starts_with("1\n2\n"));
    later.sh("mv a b; cp b/n c; rm b/n; tar czf t.tgz c; rm c").await;
    assert_eq!(rig.sh("tar xzf t.tgz; tail -1 c; ls b").await, "1000\nempty\n");
}

#[tokio::test]
async fn a_workspace_is_shared_only_with_the_roots_twin_and_can_be_cleared() {
    let rig = rig();
    rig.write("note", "mine").await.unwrap();
    let twin = Invocation { session: ana().session.child(&TaskId::new("task_1")), ..ana() };
    assert_eq!(rig.call(&twin, "read_file", json!({ "path": "note" })).await.unwrap(), "mine");
    assert_has(
        failure(rig.call(&by("UANA", "C1", "2"), "read_file", json!({ "path": "note" })).await),
        "No such file",
    );
    Toolkit::clear_workspace(&rig.services.table, &ana().workspace, &[], None).await.unwrap();
    assert_eq!(rig.stored().await, "[]");
}

#[tokio::test]
async fn the_shell_sees_no_environment_host_file_or_network() {
    let (rig, own_file) = (rig(), concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
    assert!(!rig.sh("env; set").await.contains("CARGO_"));
    assert_has(rig.sh(&format!("cat {own_file}; ln -s {own_file} l; cat l")).await, "[Exit code 1]");
    assert_has(failure(rig.read(&format!("../../..{own_file}")).await), "No such file");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    assert_has(
        rig.sh(&format!("echo > /dev/tcp/127.0.0.1/{port}; curl http://127.0.0.1:{port}")).await,
        "not found",
    );
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[tokio::test]
async fn a_runaway_script_ends_with_its_reason_and_the_next_call_works() {
    let rig = rig();
    let runaways = [
        ("echo kept > f; f() { f; }; f", "depth"),
        ("head -c 1000000 /dev/zero > big; while cat big big > b; do mv b big; done 2>/dev/null", "limit"),
    ];
    for (script, reason) in runaways {
        assert_has(failure(rig.bash(script).await), reason);
    }
    assert_eq!(rig.sh("cat f").await, "kept\n");
}

#[tokio::test]
async fn a_cancelled_script_stops_and_changes_nothing() {
    let rig = rig();
    for script in ["echo a > f; sleep 60", "echo a > f; jq -n 'until(false; .)'"] {
        let cancel = CancellationToken::new();
        let context = ToolContext::new(ana(), rig.services.clone(), cancel.clone());
        let cancelling = async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            cancel.cancel();
        };
        let tool = rig.tool("bash");
        let (result, ()) = tokio::join!(tool.run(json!({ "command": script }), context), cancelling);
        assert_has(failure(result), "cancelled");
    }
    assert_eq!(rig.sh("ls").await, "[No output]");
}

#[tokio::test]
async fn only_what_changed_is_stored_and_only_what_is_read_is_loaded() {
    let rig = rig();
    let all = rig.watch_puts();
    rig.sh("for n in 1 2 3; do seq 1000 > f$n; done").await;
    rig.local.probe.take_counts();
    rig.sh("ls -l; echo x >> f1; mv f2 moved").await;
    let counts = rig.local.probe.take_counts();
    assert_eq!(["GetObject", "PutObject", "PutItem", "DeleteItem"].map(|name| counts.of(name)), [1, 1, 2, 1]);
    assert_eq!(rig.sizes(&all).await, [3893, 3893, 3895]);
    rig.sh("rm *").await;
    assert!(rig.sizes(&all).await.is_empty());
}

#[tokio::test]
async fn a_failure_at_any_point_of_saving_leaves_each_file_whole() {
    let prepared = async || {
        let rig = rig();
        rig.sh("seq 1000 > a; seq 500 > b").await;
        rig.local.probe.take_counts();
        rig
    };
    let (undisturbed, script) = (prepared().await, "seq 2000 > a; mv b c");
    undisturbed.sh(script).await;
    let points = 0..undisturbed.local.probe.counts().total;
    assert!(!points.is_empty());
    for (failing, fault) in points.flat_map(|nth| [(nth, Fault::Before), (nth, Fault::After)]) {
        let rig = prepared().await;
        // From that call on, nothing gets through, as if the process had died.
        let calls = std::sync::atomic::AtomicU64::new(0);
        rig.local.probe.set_hook(move |_| {
            match calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed).cmp(&failing) {
                std::cmp::Ordering::Less => Verdict::default(),
                std::cmp::Ordering::Equal => fault.into(),
                std::cmp::Ordering::Greater => Fault::Before.into(),
            }
        });
        let _ = rig.bash(script).await;
        assert!(rig.local.probe.counts().total > failing, "call {failing} was never made");
        rig.local.probe.clear_hook();
        let found = rig.other_process().sh("tail -1 a; cat b c 2>/dev/null | tail -1").await;
        assert!(["1000\n500\n", "2000\n500\n"].contains(&found.as_str()), "{failing} {fault:?}: {found}");
    }
}

#[tokio::test]
async fn calls_side_by_side_lose_nothing() {
    let rig = rig();
    let scripts: Vec<_> = (0..8).map(|n| format!("echo {n} >> log")).collect();
    futures::future::join_all(scripts.iter().map(|script| rig.sh(script))).await;
    assert_eq!(rig.sh("sort log | tr -d '\\n'").await, "01234567");
}

#[tokio::test]
async fn a_call_in_another_process_is_never_overwritten_unseen() {
    let rig = rig();
    rig.sh("echo old > shared").await;
    let slow = rig.toolkit.workspaces.open(&rig.context(&ana())).await.unwrap();
    let other = rig.other_process();
    other.sh("mkdir out; echo theirs > out/a; echo theirs > shared").await;

    let (mut changed, now) = (slow.tree.clone(), rig.services.table.clock.now());
    changed.make_folders("/workspace/out".as_ref(), now).unwrap();
    for path in ["/workspace/out/b", "/workspace/shared"] {
        changed.put(path.as_ref(), Node::new(Kind::File(Content::Inline("ours\n".into())), now)).unwrap();
    }
    let changed = changed.changes_since(&slow.tree);
    assert_has(failure(slow.save(changed).await), "changed /workspace/shared meanwhile");
    assert_eq!(other.sh("cat out/a out/b shared").await, "theirs\nours\ntheirs\n");
}

#[tokio::test]
async fn write_file_refuses_what_was_not_read_or_has_changed_since() {
    let rig = rig();
    for size in [1, 1_000] {
        let path = format!("deep/er/{size}");
        rig.sh(&format!("mkdir -p deep/er; seq {size} > {path}")).await;
        assert_has(failure(rig.write(&path, "new").await), "have not read it");
        rig.read(&path).await.unwrap();
        rig.sh(&format!("echo more >> {path}")).await;
        assert_has(failure(rig.write(&path, "new").await), "has changed since");
        rig.read(&path).await.unwrap();
        rig.other_process().write(&path, &"new".repeat(size)).await.unwrap();
        rig.write(&path, "newer").await.unwrap();
        assert_eq!(rig.read(&path).await.unwrap(), "newer");
    }
    assert_has(failure(rig.write("deep", "x").await), "is a directory");
    assert_has(failure(rig.write(&"a/".repeat(100_000), "x").await), "too long");
}

#[tokio::test]
async fn glob_and_grep_find_files_and_lines() {
    let rig = rig();
    rig.write("a.md", "one\r\nTwo\r\n").await.unwrap();
    rig.write("docs/b.md", "two").await.unwrap();
    rig.write("docs/c.txt", &"two\n".repeat(500)).await.unwrap();
    let call = async |tool, input| rig.call(&ana(), tool, input).await;
    assert_eq!(call("glob", json!({ "pattern": "*.md" })).await.unwrap(), "/workspace/a.md");
    assert_eq!(
        call("glob", json!({ "pattern": "**/*.md" })).await.unwrap(),
        "/workspace/a.md\n/workspace/docs/b.md"
    );
    let found = call("grep", json!({ "pattern": "^two$", "glob": "*.md", "ignore_case": true })).await;
    assert_eq!(found.unwrap(), "/workspace/a.md:2:Two\n/workspace/docs/b.md:1:two");
    assert_has(call("grep", json!({ "pattern": "two" })).await.unwrap(), "first 200");
    rig.sh("printf 'two\\0' > docs/d.xlsx").await;
    let skipped = call("grep", json!({ "pattern": "three" })).await.unwrap();
    assert_has(skipped, "Not searched, being no plain text: /workspace/docs/d.xlsx.");
    assert_has(failure(call("grep", json!({ "pattern": "(" })).await), "unclosed group");
}

#[tokio::test]
async fn an_attachment_is_mounted_and_its_blob_is_left_to_history() {
    let rig = rig();
    let blob = BlobKey::new(format!("{}attachments/F1", ana().session.blob_prefix()));
    rig.local.blobs.put(&blob, "a,b\n".into()).await.unwrap();
    let files =
        [Attachment { name: "../q 1.csv".into(), media_type: "text/csv".into(), size_bytes: 4, blob }];
    let path = rig.toolkit.attachment_path().unwrap()(&files[0]);
    assert!(path.starts_with("/workspace/attachments/") && path.ends_with("/.._q_1.csv"));
    Toolkit::attach(&rig.services, &ana().workspace, &files, &fence()).await.unwrap();
    rig.sh(&format!("echo c,d >> {path}")).await;
    Toolkit::attach(&rig.services, &ana().workspace, &files, &fence()).await.unwrap();
    assert_eq!(rig.sh("cat attachments/*/.._q*; rm -r attachments").await, "a,b\nc,d\n");
    assert_eq!(rig.local.blobs.get(&files[0].blob).await.unwrap().unwrap(), "a,b\n");
    assert!(Rig::new("[tools]\ndefaults = false", &[]).toolkit.attachment_path().is_none());
}

#[tokio::test]
#[ignore = "prints a measurement"]
async fn bench_bytes_stored_for_one_change_in_50_mb() {
    let rig = rig();
    rig.sh("head -c 100000 /dev/zero > f0; for n in $(seq 499); do cp f0 f$n; done").await;
    let puts = rig.watch_puts();
    rig.local.probe.take_counts();
    rig.sh("echo change >> f250").await;
    let counts = rig.local.probe.take_counts();
    let stored = rig.sizes(&puts).await;
    println!(
        "7 bytes appended to one of 500 files of 100 kB: blobs of {stored:?} bytes stored, {:?}",
        counts.calls
    );
    assert_eq!(stored, [100_007]);
}

fn fence() -> threadline_ports::Fence {
    threadline_ports::Fence { pk: "journal".into(), sk: "next".into() }
}

#[tokio::test]
async fn a_reset_that_is_carried_out_again_spares_the_file_that_came_after_it() {
    let rig = rig();
    rig.attach("old.txt", "Old.").await;
    let (_, new) = rig.attach("new.txt", "New.").await;
    Toolkit::clear_workspace(&rig.services.table, &ana().workspace, &[&new], Some(&fence())).await.unwrap();
    assert_eq!(rig.sh("cat attachments/*/*").await, "New.");
}

#[tokio::test]
async fn a_replaced_runner_neither_attaches_nor_clears() {
    let rig = rig();
    let (table, workspace) = (&rig.services.table, ana().workspace);
    let (_, file) = rig.attach("old.txt", "Old.").await;
    table.put(fence().key(), &(), None, threadline_ports::Expect::Anything).await.unwrap();
    Toolkit::detach(&rig.services, &workspace, std::slice::from_ref(&file)).await.unwrap();
    rig.sh("echo New. > new.txt").await;

    Toolkit::attach(&rig.services, &workspace, &[file], &fence()).await.unwrap_err();
    Toolkit::clear_workspace(table, &workspace, &[], Some(&fence())).await.unwrap_err();
    assert_eq!(rig.sh("find . -type f").await, "./new.txt\n");
}
