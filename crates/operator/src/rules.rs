//! Every `PostgresAccess` and `AuthProxyWorkload`, kept current on each replica.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DeserializeGuard;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use pgkeel_api::PostgresAccess;
use pgkeel_api::cloud_sql::AuthProxyWorkload;
use pgkeel_inject::Rule;
use serde::de::DeserializeOwned;
use tokio::sync::{broadcast, watch};

use crate::client;
use crate::objects::code;

/// A namespace and a name.
pub type Key = (String, String);

#[derive(Clone, Debug)]
pub enum Object {
    Access(Box<PostgresAccess>),
    CloudSql(Box<AuthProxyWorkload>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub object: Object,
    /// Or what is wrong with the spec.
    pub rule: Result<Rule, String>,
}

impl Entry {
    pub fn new(object: Object) -> Self {
        let rule = match &object {
            Object::Access(it) => Rule::of_access(it),
            Object::CloudSql(it) => Rule::of_cloud_sql(it),
        };
        Self { object, rule }
    }

    pub fn metadata(&self) -> &ObjectMeta {
        match &self.object {
            Object::Access(it) => &it.metadata,
            Object::CloudSql(it) => &it.metadata,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata().uid.as_deref().unwrap_or_default()
    }

    pub fn resource(&self) -> ApiResource {
        match &self.object {
            Object::Access(_) => ApiResource::erase::<PostgresAccess>(&()),
            Object::CloudSql(_) => ApiResource::erase::<AuthProxyWorkload>(&()),
        }
    }

    pub fn reference(&self) -> ObjectReference {
        match &self.object {
            Object::Access(it) => it.object_ref(&()),
            Object::CloudSql(it) => it.object_ref(&()),
        }
    }

    /// Its rule, while new pods are to follow it.
    pub fn in_force(&self) -> Option<&Rule> {
        self.rule.as_ref().ok().filter(|rule| !rule.is_deleted())
    }

    pub fn access(&self) -> Option<&PostgresAccess> {
        if let Object::Access(access) = &self.object { Some(access) } else { None }
    }

    fn cluster(&self) -> Option<Key> {
        let (namespace, name) = self.access().filter(|_| self.in_force().is_some())?.cluster();
        Some((namespace.to_owned(), name.to_owned()))
    }
}

type Shelf<K> = BTreeMap<K, Arc<Entry>>;

#[derive(Default)]
struct Book {
    /// By namespace, and then by kind and name.
    namespaces: BTreeMap<String, Shelf<(String, String)>>,
    /// The accesses in force, by their cluster and then by their UID.
    clusters: BTreeMap<Key, Shelf<String>>,
    kinds_to_list: usize,
}

#[derive(Clone, Debug)]
pub enum Change {
    Namespace(String),
    /// The accesses to this cluster are others, or ask for something else.
    Cluster(Key),
}

#[derive(Clone)]
pub struct Rules {
    book: watch::Sender<Book>,
    changes: broadcast::Sender<Change>,
}

impl Rules {
    pub fn watch(client: &Client, serves_cloud_sql: bool) -> Self {
        let book = Book { kinds_to_list: 1 + usize::from(serves_cloud_sql), ..Book::default() };
        let rules = Self { book: watch::Sender::new(book), changes: broadcast::Sender::new(4096) };
        tokio::spawn(rules.clone().follow(client.clone(), Object::Access));
        if serves_cloud_sql {
            tokio::spawn(rules.clone().follow(client.clone(), Object::CloudSql));
        }
        rules
    }

    /// Until then, a rule that is absent may only be unread.
    pub fn is_complete(&self) -> bool {
        self.book.borrow().kinds_to_list == 0
    }

    pub async fn until_complete(&self) {
        self.book.subscribe().wait_for(|book| book.kinds_to_list == 0).await.ok();
    }

    pub fn namespaces(&self) -> Vec<String> {
        self.book.borrow().namespaces.keys().cloned().collect()
    }

    pub fn has(&self, namespace: &str) -> bool {
        self.book.borrow().namespaces.contains_key(namespace)
    }

    pub fn within(&self, namespace: &str) -> Vec<Arc<Entry>> {
        self.book
            .borrow()
            .namespaces
            .get(namespace)
            .into_iter()
            .flat_map(Shelf::values)
            .cloned()
            .collect()
    }

    pub fn for_cluster(&self, cluster: &Key) -> Vec<Arc<Entry>> {
        self.book
            .borrow()
            .clusters
            .get(cluster)
            .into_iter()
            .flat_map(Shelf::values)
            .cloned()
            .collect()
    }

    /// A reader that falls behind is told that everything has changed.
    pub fn changes(&self) -> impl Stream<Item = Change> + Send + use<> {
        let next = async |(rules, mut changes): (Self, broadcast::Receiver<Change>)| {
            let batch = changes.recv().await.map_or_else(|_| rules.everything(), |it| vec![it]);
            Some((futures::stream::iter(batch), (rules, changes)))
        };
        futures::stream::unfold((self.clone(), self.changes.subscribe()), next).flatten()
    }

    fn everything(&self) -> Vec<Change> {
        let book = self.book.borrow();
        let namespaces = book.namespaces.keys().cloned().map(Change::Namespace);
        namespaces.chain(book.clusters.keys().cloned().map(Change::Cluster)).collect()
    }

    async fn follow<K>(self, client: Client, wrap: fn(Box<K>) -> Object)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let kind = K::kind(&()).into_owned();
        let api = Api::<DeserializeGuard<K>>::all(client);
        let mut events = client::watch(api, client::watching());
        let key = |it: &DeserializeGuard<K>| (it.namespace().unwrap_or_default(), it.name_any());
        let read = |guarded: DeserializeGuard<K>| {
            let mut object =
                guarded.0.map_err(|cause| tracing::warn!("cannot read a {kind}: {cause}")).ok()?;
            object.meta_mut().managed_fields = None;
            object.meta_mut().annotations = None;
            Some(Arc::new(Entry::new(wrap(object.into()))))
        };
        let (mut unlisted, mut is_first_list) = (std::collections::BTreeSet::new(), true);
        while let Some(event) = events.next().await {
            // Removing Google's operator may take its CRD along, which must not stop the rest.
            let is_absent =
                |cause: &kube::Error| code(cause) == Some(404) && K::group(&()) != "pgkeel.io";
            let event = match event {
                Err(watcher::Error::InitialListFailed(cause)) if is_absent(&cause) => {
                    tracing::warn!("there is no CRD of {kind}; apply `pgkeel install` again");
                    Ok(watcher::Event::InitDone)
                }
                event => event,
            };
            match event {
                Ok(watcher::Event::Init) => unlisted = self.keys_of(&kind).collect(),
                Ok(watcher::Event::InitApply(it) | watcher::Event::Apply(it)) => {
                    unlisted.remove(&key(&it));
                    self.set(&kind, key(&it), read(it));
                }
                Ok(watcher::Event::Delete(it)) => self.set(&kind, key(&it), None),
                Ok(watcher::Event::InitDone) => {
                    std::mem::take(&mut unlisted)
                        .into_iter()
                        .for_each(|it| self.set(&kind, it, None));
                    if std::mem::take(&mut is_first_list) {
                        self.book.send_modify(|book| book.kinds_to_list -= 1);
                    }
                }
                Err(cause) => tracing::warn!("cannot watch {kind} resources: {cause}"),
            }
        }
    }

    fn keys_of(&self, kind: &str) -> impl Iterator<Item = Key> + use<> {
        let mut keys = Vec::new();
        for (namespace, shelf) in &self.book.borrow().namespaces {
            let names = shelf.keys().filter(|(of, _)| of == kind);
            keys.extend(names.map(|(_, name)| (namespace.clone(), name.clone())));
        }
        keys.into_iter()
    }

    fn set(&self, kind: &str, (namespace, name): Key, new: Option<Arc<Entry>>) {
        let mut old = None;
        self.book.send_modify(|book| {
            old =
                put(&mut book.namespaces, namespace.clone(), (kind.to_owned(), name), new.clone());
            for (entry, kept) in [(&old, None), (&new, new.clone())] {
                if let Some((entry, cluster)) =
                    entry.as_ref().and_then(|it| Some((it, it.cluster()?)))
                {
                    put(&mut book.clusters, cluster, entry.uid().to_owned(), kept);
                }
            }
        });
        self.changes.send(Change::Namespace(namespace)).ok();
        if old.as_ref().map(|it| &it.rule) != new.as_ref().map(|it| &it.rule) {
            for cluster in [old, new].into_iter().filter_map(|it| it?.cluster()) {
                self.changes.send(Change::Cluster(cluster)).ok();
            }
        }
    }
}

/// Sets or removes an entry, and returns the one before. No shelf is left empty.
fn put<S: Ord + Clone, K: Ord>(
    shelves: &mut BTreeMap<S, Shelf<K>>,
    shelf: S,
    key: K,
    entry: Option<Arc<Entry>>,
) -> Option<Arc<Entry>> {
    let entries = shelves.entry(shelf.clone()).or_default();
    let old = match entry {
        Some(entry) => entries.insert(key, entry),
        None => entries.remove(&key),
    };
    if entries.is_empty() {
        shelves.remove(&shelf);
    }
    old
}
