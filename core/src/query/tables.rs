//! Finds what each name in a query stands for, and checks that its asker may read it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use citypro_model::api::{Kind, table_grant};
use citypro_model::name;
use citypro_runner::catalog::decode_table;
use citypro_sql::digits::NumericUses;
use citypro_sql::federation::RemoteTable;
use citypro_sql::limits::MAX_RELATIONS;
use citypro_sql::pseudonyms::{self, Kinds};
use citypro_sql::{on_server, zone};
use datafusion::catalog::{MemTable, MemorySchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::blame::blame;
use super::catalog::list_tables;
use super::inquiry::Inquiry;
use super::saved;
use super::sql::Sql;
use crate::alerts::table;
use crate::db;
use crate::error::{Error, Result};
use crate::federation::AgencyClient;
use crate::registry::{feeds, names, offers, removals};
use crate::repository::StoredFeed;
use crate::schemas::{ALERTS, PUBLIC, STORED, VIEWS};

pub(super) const DEEPEST_VIEW: usize = 8;

pub struct Tables<'a> {
    inquiry: &'a Inquiry,
    client: Arc<AgencyClient>,
    /// Whose saved queries `views.NAME` names: the asker's, or inside a view its author's.
    namer: String,
    /// Holds the tables as `namer` names them.
    context: SessionContext,
    /// By author, for the other namers.
    other_contexts: HashMap<String, SessionContext>,
    /// Which columns are pseudonyms, by the names that the plan's scans have.
    kinds: HashMap<String, Kinds>,
    edges: BTreeMap<String, String>,
    grants_used: BTreeSet<String>,
    views_open: usize,
    numeric_uses: NumericUses,
}

impl<'a> Tables<'a> {
    pub fn new(inquiry: &'a Inquiry, client: Arc<AgencyClient>) -> Result<Self> {
        let context = inquiry.queries.context()?;
        Ok(Self {
            inquiry,
            client,
            namer: inquiry.user.name.clone(),
            context,
            other_contexts: HashMap::new(),
            kinds: HashMap::new(),
            edges: BTreeMap::new(),
            grants_used: BTreeSet::new(),
            views_open: 0,
            numeric_uses: NumericUses::any(),
        })
    }

    pub fn grants_used(&self) -> Vec<String> {
        self.grants_used.iter().cloned().collect()
    }

    fn use_grant(&mut self, name: &str) -> Result<()> {
        self.inquiry.seen.add([name]);
        self.grants_used.insert(name.to_owned());
        self.inquiry.user.require_feed(name)
    }

    /// Gives whose names applied before.
    fn take_names_of(&mut self, author: String) -> Result<String> {
        if author == self.namer {
            return Ok(author);
        }
        let queries = &self.inquiry.queries;
        let context = self.other_contexts.remove(&author).map_or_else(|| queries.context(), Ok)?;
        self.other_contexts.insert(self.namer.clone(), std::mem::replace(&mut self.context, context));
        Ok(std::mem::replace(&mut self.namer, author))
    }

    pub fn edge_of(&self, table: &str) -> Option<String> {
        self.edges.get(table).cloned()
    }

    pub fn plan<'b>(&'b mut self, sql: &'b Sql) -> BoxFuture<'b, Result<(SessionState, LogicalPlan)>> {
        let planning = async move {
            let state = self.context.state();
            let statement = sql.statement(&state).map_err(blame)?;
            let named = state.resolve_table_references(&statement).map_err(blame)?;
            // A saved query and its reader share their tables, and neither shows the other's uses.
            if self.views_open == 0 && named.iter().all(|table| table.schema() != Some(VIEWS)) {
                self.numeric_uses = NumericUses::of(&statement);
            }
            for table in named {
                on_server(self.register(table)).await?;
            }
            let plan = citypro_sql::plan_statement(&state, statement).await.map_err(blame)?;
            pseudonyms::check_query(&plan, self.kinds.clone()).map_err(blame)?;
            Ok((state, plan))
        };
        planning.boxed()
    }

    async fn register(&mut self, table: TableReference) -> Result<()> {
        if self.context.table_exist(table.clone()).unwrap_or(false) {
            return Ok(());
        }
        let found = match (table.catalog(), table.schema().unwrap_or(PUBLIC)) {
            (Some(_), _) => None,
            (_, schema @ (PUBLIC | STORED)) => self.at_the_core(table.table(), schema == STORED).await?,
            (_, VIEWS) => self.view(table.table()).await?,
            (_, agency) => self.dataset(agency, &table).await?,
        };
        let Some((provider, kinds)) = found else {
            let names = list_tables(&self.inquiry.queries, &self.inquiry.user).await?;
            let hint = name::did_you_mean(&table.to_string(), names.iter().map(|listed| listed.name.as_str()));
            return Err(Error::invalid(format!("there is no feed or table `{table}`{hint}")));
        };
        if matches!(table.schema(), None | Some(PUBLIC)) {
            self.kinds.insert(format!("{PUBLIC}.{}", table.table().to_lowercase()), kinds.clone());
            self.kinds.insert(table.table().to_lowercase(), kinds);
        } else {
            self.kinds.insert(table.to_string().to_lowercase(), kinds);
        }
        let catalog = self.context.catalog(&self.context.state().config_options().catalog.default_catalog);
        if let Some((catalog, schema)) =
            catalog.zip(table.schema()).filter(|(catalog, schema)| catalog.schema(schema).is_none())
        {
            catalog.register_schema(schema, Arc::new(MemorySchemaProvider::new()))?;
        }
        self.context.register_table(table, provider)?;
        Ok(())
    }

    async fn at_the_core(&mut self, wanted: &str, as_stored: bool) -> Result<Option<(Arc<dyn TableProvider>, Kinds)>> {
        let Inquiry { queries, user, seen, .. } = self.inquiry;
        let (mut connection, zone) = (queries.store.reader().await?, queries.city.zone());
        if wanted.eq_ignore_ascii_case(ALERTS) && !as_stored {
            return Ok(Some((
                table::for_user(&mut connection, &queries.store, zone, user, seen.clone()).await?,
                Kinds::new(),
            )));
        }
        let feed = names::resolve(&mut connection, Kind::Feed, wanted).await?;
        let name = match feed {
            Some(feed) => feed,
            None => names::id_of(&mut connection, Kind::Table, wanted).await?,
        };
        removals::require_present(&mut connection, Kind::Feed, &name).await.map_err(Error::invalid)?;
        if let Some(contract) = db::feeds::contract(&mut connection, &name).await? {
            self.use_grant(&name)?;
            feeds::require_stored(&mut connection, &name).await?;
            let feed = StoredFeed::new(queries.store.clone(), contract, i64::MIN..=i64::MAX).in_zone(zone);
            let kinds = feed.kinds();
            // Its scan bears its id, whichever name the query has used.
            self.kinds.insert(name.to_lowercase(), kinds.clone());
            return Ok(Some((if as_stored { Arc::new(feed) } else { feed.latest(&self.context)?.into_view() }, kinds)));
        }
        let Some(version) = db::reference_tables::latest(&mut connection, &name).await?.filter(|_| !as_stored) else {
            return Ok(None);
        };
        self.use_grant(&table_grant(&name))?;
        let rows = zone::rows_in(&self.numeric_uses.apply(&decode_table(&version)?)?, zone)?;
        let kinds = pseudonyms::kinds_of_table(&rows);
        Ok(Some((Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?), kinds)))
    }

    async fn dataset(
        &mut self,
        agency: &str,
        table: &TableReference,
    ) -> Result<Option<(Arc<dyn TableProvider>, Kinds)>> {
        let Inquiry { queries, pushes_down, .. } = self.inquiry;
        let agency = names::id_of(&mut *queries.store.reader().await?, Kind::Agency, agency).await?;
        let name = format!("{agency}.{}", table.table());
        let Some(dataset) = offers::dataset(&mut *queries.store.reader().await?, &name).await? else {
            return Ok(None);
        };
        self.use_grant(&dataset.name())?;
        self.edges.insert(table.to_string(), dataset.at.edge.clone());
        let reader = self.client.reader(dataset.at);
        let remote = RemoteTable::new(&dataset.offer, queries.city.zone(), reader, *pushes_down);
        Ok(Some((Arc::new(remote), pseudonyms::kinds_of_feed(&dataset.offer.contract()))))
    }

    /// The names in a view mean what they do to its author, and it is read with its reader's grants.
    async fn view(&mut self, wanted: &str) -> Result<Option<(Arc<dyn TableProvider>, Kinds)>> {
        let Inquiry { queries, user, .. } = self.inquiry;
        let found = match self.views_open {
            0 => saved::find(&queries.store, user, wanted).await?,
            _ => db::saved_queries::as_named_by(&mut *queries.store.reader().await?, &self.namer, wanted).await?,
        };
        let Some(view) = found else { return Ok(None) };
        if self.views_open == DEEPEST_VIEW {
            return Err(Error::invalid(format!("it reads itself, or views that are over {DEEPEST_VIEW} deep")));
        }
        let reader = self.take_names_of(view.owner)?;
        self.views_open += 1;
        let planned = self.plan(&Sql::text(view.sql)).await;
        self.views_open -= 1;
        self.take_names_of(reader)?;
        let (_, plan) = planned.map_err(|error| match error {
            Error::Invalid(cause) if self.views_open == 0 => Error::Invalid(format!("`{VIEWS}.{wanted}`: {cause}")),
            other => other,
        })?;
        let mut scans = 0;
        plan.apply_with_subqueries(|node| {
            scans += usize::from(node.inputs().is_empty());
            Ok(if scans > MAX_RELATIONS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        if scans > MAX_RELATIONS {
            return Err(Error::invalid(format!("written out in full, it reads over {MAX_RELATIONS} relations")));
        }
        Ok(Some((Arc::new(ViewTable::new(plan, None)), Kinds::new())))
    }
}
