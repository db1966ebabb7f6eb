//! Applications for the lab, and the resources that connect them.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::lab::{Namespace, POSTGRES};
use crate::{eventually, output};

/// The program itself, since Debian's wrapper takes longer to start than a query takes.
pub const PSQL: &str = "/usr/lib/postgresql/17/bin/psql -XAtq -v ON_ERROR_STOP=1";
pub const CLOUD_SQL_PROXY: &str = "kubelab.invalid/cloud-sql-proxy:1";
pub const IDLE: &str = "trap exit TERM; sleep infinity & wait";

/// `changes` over the top-level fields of `base`.
pub fn with(mut base: Value, changes: Value) -> Value {
    for (field, value) in changes.as_object().into_iter().flatten() {
        base[field] = value.clone();
    }
    base
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

/// It passes Pod Security `restricted`.
pub fn container(name: &str, script: &str) -> Value {
    json!({
        "name": name, "image": POSTGRES, "command": ["sh", "-c", script],
        "securityContext": {
            "runAsUser": 999, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

/// A pod template labelled `app=<name>`, whose container `app` runs `script`.
pub fn template(name: &str, script: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"terminationGracePeriodSeconds": 2, "containers": [container("app", script)]},
    })
}

pub fn replicas(name: &str, count: u32, template: Value) -> Value {
    json!({"replicas": count, "selector": {"matchLabels": {"app": name}}, "template": template})
}

pub fn deployment(name: &str, count: u32, template: Value) -> Value {
    object("apps/v1", "Deployment", name, replicas(name, count, template))
}

/// It gets one try.
pub fn job(name: &str, script: &str) -> Value {
    let mut template = template(name, script);
    template["spec"]["restartPolicy"] = "Never".into();
    object("batch/v1", "Job", name, json!({"backoffLimit": 0, "template": template}))
}

pub fn bare_pod(name: &str) -> Value {
    object("v1", "Pod", name, template(name, IDLE)["spec"].take())
}

/// For the Deployment `name` to `shop`, with `changes` over its spec.
pub fn access(name: &str, changes: Value) -> Value {
    let spec = json!({
        "workload": {"kind": "Deployment", "name": name},
        "cluster": {"name": "shop"}, "database": "app", "role": "app",
    });
    object("pgkeel.io/v1", "PostgresAccess", name, with(spec, changes))
}

pub fn auth_proxy(name: &str, spec: Value) -> Value {
    object("cloudsql.cloud.google.com/v1", "AuthProxyWorkload", name, spec)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(|it| text(&it["name"])).collect()
}

impl Namespace {
    /// The pods labelled `app=<app>` that are not being deleted.
    pub fn pods_of(&self, app: &str) -> Result<Vec<Value>> {
        let all = self.get(&format!("pods -l app={app}"))?;
        Ok(items(&all["items"])
            .iter()
            .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
            .cloned()
            .collect())
    }

    /// Waits until there are `count` of them, all ready, and returns their names.
    pub fn await_pods(&self, app: &str, count: usize) -> Result<Vec<String>> {
        let ready = || {
            let pods = self.pods_of(app)?;
            let is_ready = |pod: &Value| {
                items(&pod["status"]["conditions"])
                    .iter()
                    .any(|it| it["type"] == "Ready" && it["status"] == "True")
            };
            ensure!(pods.len() == count && pods.iter().all(is_ready), "{}", self.run("get pods")?);
            Ok(pods.iter().map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect())
        };
        eventually(&format!("the pods of {app}"), ready).with_context(|| self.describe(app))
    }

    pub fn await_pod(&self, app: &str) -> Result<String> {
        self.await_pods(app, 1)?.pop().context("there is no pod")
    }

    pub fn await_job(&self, name: &str) -> Result<()> {
        let ended = || {
            let status = self.get(&format!("job {name}"))?["status"].take();
            ensure!(status["succeeded"] == 1 || status["failed"] == 1, "{status}");
            Ok(status)
        };
        let status =
            eventually(&format!("the Job {name}"), ended).with_context(|| self.describe(name))?;
        ensure!(status["succeeded"] == 1, "{name} failed: {}", self.describe(name));
        Ok(())
    }

    /// Waits until a resource's status, for its present spec, counts these current, stale and missing pods.
    pub fn await_counts(
        &self,
        resource: &str,
        [current, stale, missing]: [u32; 3],
    ) -> Result<Value> {
        eventually(&format!("{resource} to count {current}, {stale}, {missing}"), || {
            let found = self.get(resource)?;
            let status = &found["status"];
            let is_current =
                status["conditions"][0]["observedGeneration"] == found["metadata"]["generation"];
            ensure!(
                is_current
                    && status["pods"]
                        == json!({"current": current, "stale": stale, "missing": missing}),
                "{status}"
            );
            Ok(found)
        })
    }

    pub fn await_event(&self, reason: &str, parts: &[&str]) -> Result<()> {
        eventually(&format!("the event {reason}"), || {
            crate::mentions(
                &self.run(&format!("get events --field-selector reason={reason}"))?,
                parts,
            )
        })
    }

    /// Runs a shell script in an application's container.
    pub fn in_app(&self, pod: &str, script: &str) -> Result<String> {
        let mut exec = self.kubectl(&format!("exec {pod} -c app"))?;
        Ok(output(exec.args(["--", "sh", "-c", script]))?.trim().to_owned())
    }

    /// Runs statements through the URL in a variable.
    pub fn query_from(&self, pod: &str, variable: &str, statements: &[&str]) -> Result<String> {
        let statements: Vec<_> = statements.iter().map(|it| format!("-c \"{it}\"")).collect();
        self.in_app(pod, &format!("{PSQL} \"${variable}\" {}", statements.join(" ")))
    }

    fn describe(&self, app: &str) -> String {
        let run = |words: String| self.run(&words).unwrap_or_else(|cause| cause.to_string());
        [
            run("get pods,access".into()),
            run("get events --field-selector type=Warning".into()),
            run(format!("logs -l app={app} --all-containers --prefix --tail=8")),
        ]
        .join("\n")
    }
}
