use tempfile::TempDir;

use super::*;

const BEFORE: [&[u8]; 4] = [
    b"root:x:0:0:root:/root:/bin/sh\nj:x:100:101:J\xf6rg:/:/bin/sh\n+::::::\n",
    b"root:x:0:\n# kept\nother:x:100:\n",
    b"root:*:1::::::\n",
    b"root:*::\n",
];

fn host(files: &[&[u8]]) -> (TempDir, PathBuf) {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("etc")).unwrap();
    let disk = root.path().to_owned();
    Table::ALL.iter().zip(files).for_each(|(table, bytes)| std::fs::write(under(&disk, table.path()), bytes).unwrap());
    (root, disk)
}

fn contents(disk: &Path) -> Vec<Vec<u8>> {
    Table::ALL.iter().filter_map(|table| std::fs::read(under(disk, table.path())).ok()).collect()
}

fn create(disk: &Path) -> Accounts {
    let accounts = Accounts::planned(disk).unwrap();
    accounts.create(disk).unwrap();
    accounts
}

#[test]
fn users_take_free_ids_and_leave_no_trace() {
    for files in [&BEFORE[..], &BEFORE[..2]] {
        let (_root, disk) = host(files);
        assert_eq!(Accounts::existing(&disk), Ok(None));
        let accounts = create(&disk);
        assert_eq!(accounts.of(Component::Etcd), Ids { user: 101, group: 102 });
        assert_eq!(Accounts::existing(&disk), Ok(Some(accounts)));
        assert!(contents(&disk)[0].ends_with(b"kubeadm-ks:x:104:105:::/bin/false\n+::::::\n"));
        assert_eq!([remove_from(&disk), remove_from(&disk)], [Ok(true), Ok(false)]);
        assert_eq!(contents(&disk), files);
    }
}

#[test]
fn whichever_files_a_kill_left_changed_the_next_run_finishes() {
    let (_root, disk) = host(&BEFORE);
    create(&disk);
    let after = contents(&disk);
    let mixed = |changed: &[usize]| {
        host(&[0, 1, 2, 3].map(|index| if changed.contains(&index) { &after[index] } else { BEFORE[index] }))
    };
    for changed in [&[1][..], &[1, 3], &[1, 3, 2]] {
        let ((_first, adding), (_second, removing)) = (mixed(changed), mixed(changed));
        create(&adding);
        remove_from(&removing).unwrap();
        assert_eq!(contents(&adding), after);
        assert_eq!(contents(&removing), BEFORE);
    }
}

#[test]
fn ids_come_from_login_defs() {
    let (root, disk) = host(&BEFORE);
    let set = |text: &str| std::fs::write(root.path().join("etc/login.defs"), text).unwrap();
    set("#SYS_UID_MIN 5\nSYS_UID_MIN\t201\n SYS_GID_MIN 0\n");
    assert_eq!(Accounts::planned(&disk).unwrap().of(Component::Etcd), Ids { user: 201, group: 1 });
    set("SYS_UID_MAX 102\n");
    assert_eq!(Accounts::planned(&disk).unwrap_err().to_string(), "no system user id from 100 to 102 is free");
}

#[test]
fn an_id_that_was_taken_since_the_plan_is_not_shared() {
    let ((_first, planned_on), (_second, disk)) = (host(&[b"", b""]), host(&BEFORE));
    assert!(Accounts::planned(&planned_on).unwrap().create(&disk).is_err());
    assert_eq!(contents(&disk), BEFORE);
}

#[test]
fn someone_elses_user_is_used_if_it_is_safe_and_is_never_removed() {
    let files: [&[u8]; 2] = [b"kubeadm-ks:x:500:500::/srv:/sbin/nologin\n", b"kubeadm-ks:x:500:kubeadm-ks\n"];
    let (_root, disk) = host(&files);
    assert_eq!(create(&disk).of(Component::Scheduler), Ids { user: 500, group: 500 });
    remove_from(&disk).unwrap();
    assert_eq!(contents(&disk), files);

    for (user, members, reason) in [
        ("0:500:::/bin/false", "", "is outside 100 to 999"),
        ("500:0:::/bin/false", "", "its primary group"),
        ("500:500:::/bin/sh", "", "it can log in"),
        ("500:500:::/bin/false\ntwin:x:500:1:::", "", "another has its id"),
        ("500:500:::/bin/false", "eve", "eve is a member"),
    ] {
        let (user, group) = (format!("kubeadm-ks:x:{user}"), format!("kubeadm-ks:x:500:{members}"));
        let (_root, disk) = host(&[user.as_bytes(), group.as_bytes()]);
        let failure = Accounts::planned(&disk).unwrap_err().to_string();
        assert!(failure.contains(reason), "{failure}");
    }
}
