//! Files that are made from one person's own data.

use proptest::prelude::*;

use super::*;
use crate::testing::ben;

fn personal(call: Invocation) -> Invocation {
    Invocation { personal: true, ..call }
}

impl Rig {
    async fn sh_as(&self, call: &Invocation, command: &str) -> (String, bool) {
        self.outcome(call, "bash", json!({ "command": command })).await
    }
}

#[tokio::test]
async fn others_keep_seeing_the_shared_files_as_they_were() {
    let rig = rig();
    rig.sh("echo old > edited; seq 1000 > removed; seq 2000 > moved").await;
    rig.sh_as(&personal(ana()), "echo salary > edited; echo salary > new; rm removed; mv moved there").await;
    let look = "ls; cat edited; cat moved there removed 2>/dev/null | wc -l";
    assert_eq!(rig.sh_as(&ben(), look).await, ("edited\nmoved\nremoved\nold\n3000\n".into(), false));
    assert_eq!(rig.sh_as(&ana(), look).await, ("edited\nnew\nthere\nsalary\n2000\n".into(), true));

    rig.sh_as(&ben(), "rm moved").await;
    assert_eq!(rig.sh("tail -1 there").await, "2000\n");
}

#[tokio::test]
async fn a_call_that_reads_or_names_a_personal_file_is_personal_and_so_is_what_it_writes() {
    let rig = rig();
    rig.sh("mkdir box; echo open > public").await;
    rig.sh_as(&personal(ana()), "echo salary > box/pay; ln -s /workspace/public box/salary").await;
    let readers = [
        ("read_file", json!({ "path": "box/pay" })),
        ("read_file", json!({ "path": "box/salary" })),
        ("glob", json!({ "pattern": "box/*" })),
        ("grep", json!({ "pattern": "nowhere" })),
        ("bash", json!({ "command": "cat box/pay > copy" })),
        ("bash", json!({ "command": "ls box > names" })),
        ("bash", json!({ "command": "python3 -c 'import os; print(os.stat(\"box/pay\").st_size)' > size" })),
        ("bash", json!({ "command": "mv box crate" })),
    ];
    for (tool, input) in readers {
        assert!(rig.outcome(&ana(), tool, input.clone()).await.1, "{tool} {input}");
    }
    assert_eq!(rig.sh_as(&ana(), "cat public | tee shared").await, ("open\n".into(), false));
    assert_eq!(rig.sh_as(&ben(), "find . | sort").await.0, ".\n./box\n./public\n./shared\n");
}

#[tokio::test]
async fn a_personal_calls_saved_result_and_long_output_are_its_callers_alone() {
    let rig = rig();
    let context = rig.context(&ana());
    context.mark_personal();
    let saved = context.save_result("../mail box.json", "application/json", "[1]".into()).await.unwrap();
    assert!(saved.path.starts_with("/workspace/results/") && saved.path.ends_with("/.._mail_box.json"));
    rig.sh_as(&personal(ana()), "seq 20000").await;

    let read = json!({ "path": saved.path });
    assert_eq!(rig.outcome(&ana(), "read_file", read.clone()).await, ("[1]".into(), true));
    assert_has(rig.outcome(&ben(), "read_file", read).await.0, "No such file");
    assert_eq!(rig.sh_as(&ben(), "ls").await.0, "[No output]");
    assert_eq!(rig.sh("ls results | wc -l").await, "2\n");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, ..crate::testing::seeded() })]

    #[test]
    fn whatever_two_people_do_neither_sees_the_others_text_and_no_file_loses_its_blob(
        steps in prop::collection::vec((0..2usize, any::<bool>(), 0..4u8, "[abc]", "[abc]"), 1..10),
    ) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (rig, people) = (rig(), [ana(), ben()]);
            for (who, is_personal, operation, from, to) in steps {
                let word = if is_personal { format!("secret{who}") } else { "open".into() };
                let command = match operation {
                    0 => format!("{{ seq 400; echo {word}; }} >> {to}"),
                    1 => format!("cp {from} {to}"),
                    2 => format!("mv {from} {to}"),
                    _ => format!("rm {from}"),
                };
                rig.sh_as(&Invocation { personal: is_personal, ..people[who].clone() }, &command).await;
                for (reader, call) in people.iter().enumerate() {
                    let (seen, is_marked) = rig.sh_as(call, "cat a b c 2>/dev/null | grep secret; true").await;
                    assert!(!seen.contains(&format!("secret{}", 1 - reader)) && !seen.contains("changed nothing"));
                    assert!(is_marked || !seen.contains("secret"));
                }
            }
        });
    }
}
