//! `bash` on the real server, in the real bubblewrap.

use threadline_local_ports::{Bubblewrap, Launch};
use threadline_protocol::Need;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::testing::{API_KEY, ben, serve};

const REPLACED: &str = "The earlier machine had ended";

fn on_machine(settings: &str) -> Rig {
    let skill = [
        ("skills/greet/SKILL.md", "---\ndescription: Greets.\n---\nRun hello."),
        ("skills/greet/hello", "#!/bin/sh\necho hello"),
    ];
    Rig::new(&format!("[sandbox]\nbackend = 'machine'\n{settings}"), &skill).with_new_machines(&[])
}

impl Rig {
    fn with_new_machines(mut self, hidden: &[&str]) -> Self {
        let launch = Launch {
            server: threadline_built::binary("threadline-machine"),
            ..Launch::of_this_program(hidden.iter().map(Into::into).collect())
        };
        Arc::make_mut(&mut self.services).machines = Some(Arc::new(Bubblewrap::new(launch)));
        self
    }

    /// The same storage and machines, after a deploy of other settings.
    fn redeployed(&self, settings: &str) -> Self {
        Self { local: self.local.clone(), services: self.services.clone(), ..Rig::new(settings, &[]) }
    }

    async fn shell(&self, call: &Invocation, command: &str, seconds: u32) -> Result<String, ToolError> {
        self.call(call, "bash", json!({ "command": command, "timeout_seconds": seconds })).await
    }

    async fn stopped(&self, command: &str, seconds: u32) -> String {
        failure(self.shell(&ana(), command, seconds).await)
    }

    async fn sleepers(&self) -> String {
        self.sh("grep -lx sleep /proc/*/comm 2>/dev/null | sed s/comm/status/ | xargs -r grep -L 'State:.Z' 2>/dev/null | wc -l").await
    }

    /// Runs a task's call again whenever it asks for that.
    async fn awaited(&self, call: &Invocation, command: &str) -> Result<String, ToolError> {
        loop {
            match self.other_process().shell(call, command, 3600).await {
                Err(ToolError::Needs(_)) => tokio::task::yield_now().await,
                settled => return settled,
            }
        }
    }
}

#[track_caller]
fn assert_paused(outcome: Result<String, ToolError>) {
    assert!(
        matches!(&outcome, Err(ToolError::Needs(need)) if matches!(**need, Need::Later { .. })),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn real_python_git_and_perl_run_and_so_does_a_skills_script() {
    let script =
        "python3 -c 'import subprocess; print(subprocess.check_output([\"uname\"], text=True), end=\"\")'
        git init -q repo && cd repo && echo a > a && git add a && git commit -qm First && git log --format=%s
        perl -e 'print 6 * 7, qq(\\n)'; /skills/greet/hello; whoami; echo oops >&2; exit 3";
    let rig = on_machine("");
    assert_eq!(rig.sh(script).await, "Linux\nFirst\n42\nhello\nagent\noops\n[Exit code 3]");
    assert_has(rig.with_new_machines(&[]).sh("cd repo && git fsck && git log --format=%s").await, "First\n");
}

#[tokio::test]
async fn a_machine_reaches_no_folder_of_the_users_no_other_workspace_and_no_server() {
    let origin = serve(axum::Router::new().fallback(async || "reached")).await;
    let fetch = format!(
        "python3 -c 'import urllib.request as u; print(u.urlopen(\"{origin}\").read().decode())' 2>&1 | tail -1"
    );
    let rig = on_machine("").with_new_machines(&["/usr/share/doc"]);
    assert_has(rig.sh(&fetch).await, "Connection refused");
    assert_eq!(on_machine("network = true").sh(&fetch).await, "reached\n");

    let (home, file) = (std::env::home_dir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    for path in [home.as_path(), file.path(), env!("CARGO_MANIFEST_DIR").as_ref(), "/etc/shadow".as_ref()] {
        assert_has(rig.sh(&format!("ls {}", path.display())).await, "No such file or directory");
    }
    assert_eq!(rig.sh("ls /usr/share/doc; env | grep -c CARGO; ls /proc/self/fd").await, "0\n0\n1\n2\n3\n");
    assert_has(rig.sh("touch /usr/new").await, "Read-only file system");
    assert_has(rig.sh("ls /proc/1/fd").await, "Permission denied");

    rig.sh("echo mine | tee a /tmp/a /scratch/a /dev/shm/a").await;
    let elsewhere = by("UANA", "C1", "200.2");
    assert_eq!(
        rig.shell(&elsewhere, "cat a /tmp/a /scratch/a /dev/shm/a 2>/dev/null", 9).await.unwrap(),
        "[Exit code 1]"
    );
}

#[tokio::test]
async fn five_hundred_processes_meet_the_limit_and_leave_room_for_the_next_command() {
    let rig = on_machine("");
    let limit = "[Stopped: it reached the machine's limit of 256 processes and threads.";
    assert_has(rig.stopped("for n in {1..500}; do sleep 60 & done; echo all started", 30).await, limit);
    assert_eq!(rig.sleepers().await, "0\n");

    // The kernel refuses the fork, whether or not the server is looking just then.
    let count = "perl -e '$|++; for (1..500) { $p = fork // exit; $p or exec qw(sleep 60); print qq($_\\n) }' > started";
    assert_has(rig.stopped(count, 30).await, limit);
    let started: u32 = rig.sh("tail -1 started").await.trim().parse().unwrap();
    assert!((200..256).contains(&started), "{started}");
}

#[tokio::test]
async fn a_script_that_fills_the_disk_or_the_memory_meets_the_limit() {
    let rig = on_machine("disk_mb = 8\nmemory_mb = 512");
    for folder in ["/workspace", "/scratch", "/"] {
        let filled = rig.sh(&format!("head -c 20M /dev/zero > {folder}/fill")).await;
        assert_has(&filled, "No space left on device");
        assert_has(&filled, "[The machine's disk is full");
        assert_eq!(rig.sh(&format!("rm {folder}/fill; echo freed")).await, "freed\n");
    }
    assert_has(rig.sh("head -c 20M /dev/zero > /dev/shm/fill").await, "No space left on device");
    assert_has(rig.sh("touch /dev/fill").await, "Read-only file system");
    let hog = "python3 -c 'import time; held = b\"x\" * (600 << 20); time.sleep(60)'";
    assert_has(rig.stopped(hog, 30).await, "limit of 512 MB of memory");
}

#[tokio::test]
async fn memory_that_forks_share_counts_once() {
    let rig = on_machine("memory_mb = 512");
    let forks =
        "python3 -c 'import os, time; held = b\"x\" * (150 << 20); os.fork(); os.fork(); time.sleep(1)'";
    assert_eq!(rig.sh(forks).await, "[No output]");
    let mapped = "python3 -c 'import mmap, time; m = mmap.mmap(-1, 600 << 20); m[::4096] = bytes(153600); time.sleep(60)'";
    assert_has(rig.stopped(mapped, 30).await, "limit of 512 MB of memory");
}

#[tokio::test]
async fn a_background_process_meets_the_limits_between_commands_and_the_next_is_told() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let rig = on_machine("network = true\nmemory_mb = 512\nmax_processes = 32");
    for (hog, limit) in [
        ("python3 -c 'import time; held = b\"x\" * (600 << 20); time.sleep(600)'", "512 MB of memory"),
        ("while :; do sleep 600 & done", "32 processes"),
    ] {
        // It begins when it is spoken to, and its end closes the connection.
        rig.sh(&format!("(read; {hog}) < /dev/tcp/127.0.0.1/{port} &")).await;
        let (mut connection, _) = listener.accept().await.unwrap();
        connection.write_all(b"\n").await.unwrap();
        connection.read_to_end(&mut Vec::new()).await.unwrap();
        let told = format!("fine\n[Background processes reached the machine's limit of {limit}");
        assert_has(rig.sh("echo fine").await, &told);
    }
}

#[tokio::test]
async fn no_command_keeps_later_ones_from_running_or_their_files_from_being_stored() {
    let rig = on_machine("");
    let ruins = [
        "chmod 0 /workspace /tmp",
        "rm -r /workspace; touch /workspace",
        "rm -r /workspace; ln -s /scratch /workspace",
    ];
    for (number, ruin) in ruins.into_iter().enumerate() {
        rig.sh(&format!("cd /; {ruin}")).await;
        rig.sh(&format!("echo number {number} > a")).await;
        assert_has(rig.read("a").await.unwrap(), &format!("number {number}"));
    }
    rig.sh("echo kept > a").await;
    rig.sh("chmod 0 /").await;
    assert_has(rig.stopped("true", 9).await, "The machine is damaged");
    assert_has(rig.sh("cat a").await, &format!("kept\n[{REPLACED}"));
}

#[tokio::test]
async fn an_endless_script_is_stopped_with_all_that_it_started_and_keeps_its_files() {
    let rig = on_machine("");
    rig.sh("sleep 60 &").await;
    let endless = "echo so far | tee part; (setsid sleep 60 &); env -i sleep 60 & trap '' TERM; exec >&- 2>&-; while :; do sleep 1; done";
    assert_eq!(rig.stopped(endless, 1).await, "so far\n[Stopped: it reached its time limit of 1 s]");
    assert_has(rig.read("part").await.unwrap(), "so far");
    assert_eq!(rig.sleepers().await, "1\n", "an earlier command's background process goes on");
    assert_has(rig.sh("kill -9 1; kill -9 -1; echo alive").await, "alive");
    assert_eq!(rig.sleepers().await, "0\n");
}

#[tokio::test]
async fn files_outlive_the_machine_and_a_change_of_backend() {
    let rig = on_machine("");
    rig.write("/data/given", "given\n").await.unwrap();
    rig.sh(
        "seq 1500000 > large; mkdir -p empty sub; printf '#!/bin/sh\\necho ran' > sub/run; chmod +x sub/run
        ln -s sub/run link; printf '\\xff' > /tmp/binary; echo more >> /data/given; touch gone /scratch/lost",
    )
    .await;
    rig.sh("rm gone").await;
    let look = "ls . /scratch; sha256sum < large; ./link; od -An -tx1 /tmp/binary; cat /data/given";
    let before = rig.sh(look).await;
    assert_has(&before, "empty\nlarge\nlink\nsub\n\n/scratch:\nlost\n");
    assert_has(&before, "ran\n ff\ngiven\nmore\n");

    let rig = rig.with_new_machines(&[]);
    let after = rig.sh(look).await;
    assert!(after.starts_with(&before.replace("lost\n", "")), "{after}");
    assert_has(after, REPLACED);
    assert_eq!(rig.sh("true").await, "[No output]", "the model is told once");

    let embedded = rig.redeployed("");
    assert_eq!(embedded.sh("cat /tmp/binary | wc -c; echo embedded > sub/run; rm large").await, "1\n");
    assert_eq!(rig.sh("cat link; ls").await, "embedded\nempty\nlink\nsub\n");
}

#[tokio::test]
async fn what_is_not_stored_or_not_shown_is_named() {
    let rig = on_machine("");
    let told = rig.sh("truncate -s 65M huge; echo kept > small; touch $'\\xff'; mkdir node_modules; touch node_modules/a; mkfifo pipe").await;
    assert_has(&told, "[Not stored (File too large: the limit is 64 MB): /workspace/huge.");
    assert_has(&told, "named in other than UTF-8: /workspace/\u{fffd}]");
    assert_has(rig.read("small").await.unwrap(), "kept");
    for path in ["huge", "node_modules/a", "pipe", "/scratch/tmp"] {
        assert_has(failure(rig.read(path).await), "If bash sees it, it is on the machine only");
    }

    let long = rig.sh("rm huge $'\\xff'; seq 1000000").await;
    assert!(long.starts_with("1\n2\n") && long.len() < 41_000);
    assert_has(&long, "1000000\n[Only the first and last 2 MB of the output were kept");
    let path = long.rsplit(' ').next().unwrap().trim_end_matches(']');
    assert_eq!(rig.sh(&format!("grep -cx -e 100000 -e 500000 -e 900000 {path}")).await, "2\n");
}

#[tokio::test]
async fn only_named_secrets_reach_a_command_and_a_machine_that_had_one_is_not_kept() {
    let rig = on_machine("secrets = ['API_KEY']");
    assert_eq!(rig.sh("echo ${#API_KEY} $API_KEY | tee /scratch/copy").await, "14 [secret API_KEY]\n");
    assert!(!rig.stored().await.contains(API_KEY));
    let without = rig.redeployed("[sandbox]\nbackend = 'machine'").sh("echo ${#API_KEY}; ls /scratch").await;
    assert!(without.starts_with(&format!("0\ntmp\n[{REPLACED}")), "{without}");
    assert_has(failure(on_machine("secrets = ['UNSET']").shell(&ana(), "true", 9).await), "UNSET is not set");
}

#[tokio::test]
async fn a_persons_own_things_never_reach_the_shared_machine() {
    let rig = on_machine("");
    let (task, wait) = (ana(), "until [ -e go ]; do sleep 0.01; done; cat shared; ls");
    rig.sh("echo open > shared").await;
    assert_paused(rig.shell(&task, wait, 3600).await);
    let personal = Invocation { personal: true, ..ana() };
    let first = rig.shell(&personal, "echo salary | tee shared pay /scratch/pay", 9).await;
    assert_has(first.unwrap(), "salary\n[This ran on a new machine");

    let look = "cat shared pay /scratch/pay 2>/dev/null; touch go";
    assert_eq!(rig.shell(&ben(), look, 9).await.unwrap(), "open\n");
    assert_eq!(rig.awaited(&task, wait).await.unwrap(), "open\ngo\nshared\n");

    let context = rig.context(&ana());
    let seen = rig.tool("bash").run(json!({ "command": "cat pay /scratch/pay" }), context.clone()).await;
    assert_eq!((seen.unwrap().0.as_str(), context.is_personal()), ("salary\nsalary\n", true));
}

#[tokio::test]
async fn a_long_command_is_a_task_that_runs_once_beside_other_calls() {
    let (rig, task) = (on_machine(""), ana());
    let command = "echo once >> runs; until [ -e go ]; do sleep 0.01; done; cat go | tee result";
    let plan = |seconds| {
        rig.plan(&task, "bash", json!({ "command": "make all\nmake test", "timeout_seconds": seconds }))
    };
    let (short, long) = (plan(120).await.unwrap(), plan(121).await.unwrap());
    assert_eq!((short.task, long.task, long.title.as_str()), (false, true, "Run: make all"));
    assert_has(failure(plan(3601).await), "3600");

    for _ in 0..2 {
        assert_paused(rig.other_process().shell(&task, command, 3600).await);
    }
    rig.write("go", "finished\n").await.unwrap();
    rig.sh("true").await;
    for _ in 0..2 {
        assert_eq!(rig.awaited(&task, command).await.unwrap(), "finished\n");
    }
    assert_eq!(
        rig.with_new_machines(&[]).sh("cat runs result").await.lines().take(2).collect::<Vec<_>>(),
        ["once", "finished"]
    );
}

#[tokio::test]
async fn an_abandoned_command_is_killed_or_never_starts() {
    let (rig, task, late) = (on_machine(""), ana(), ana());
    assert_paused(rig.shell(&task, "sleep 60", 3600).await);
    for call in [&task, &late] {
        Toolkit::abandon_call(&rig.services, &call.workspace, &call.idempotency_key).await.unwrap();
    }
    assert_eq!(failure(rig.awaited(&task, "sleep 60").await), "[Stopped: it was cancelled]");
    assert_eq!(failure(rig.shell(&late, "echo ran", 9).await), "Not run: it was cancelled.");
    assert_eq!(rig.sleepers().await, "0\n");
}

#[tokio::test]
async fn a_call_that_is_stopped_before_it_has_a_machine_runs_nothing() {
    let (rig, call) = (on_machine(""), ana());
    Toolkit::abandon_call(&rig.services, &call.workspace, &call.idempotency_key).await.unwrap();
    assert_eq!(failure(rig.shell(&call, "touch begun", 9).await), "Not run: it was cancelled.");
    assert!(!rig.sh("ls").await.contains("begun"));
}

#[tokio::test]
async fn a_command_whose_machine_ends_is_not_run_again() {
    let (rig, task, command) = (on_machine(""), ana(), "touch begun; sleep 60");
    rig.sh("echo safe > before").await;
    assert_paused(rig.shell(&task, command, 3600).await);
    Toolkit::end_machines(&rig.services, &task.workspace).await.unwrap();
    assert_has(failure(rig.awaited(&task, command).await), "Outcome unknown: the machine ended");
    assert_has(rig.sh("ls").await, &format!("before\n[{REPLACED}"));
}
