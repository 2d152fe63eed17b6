//! Short names for the `nftables` crate's types, so that a rule reads like nft's own syntax.

use ipnet::Ipv4Net;
use nftables::{
    expr::{
        CT, Expression, Fib, FibFlag, FibResult, Meta, MetaKey, NamedExpression, Payload,
        PayloadField, Prefix, SetItem, Verdict,
    },
    stmt::{
        CTCount, JumpTarget, Limit, Match, NAT, Operator, Reject, RejectType, Statement, VerdictMap,
    },
};

pub type Expr = Expression<'static>;
pub type Stmt = Statement<'static>;

pub const ACCEPT: Stmt = Statement::Accept(None);
pub const DROP: Stmt = Statement::Drop(None);
pub const REJECT: Stmt = Statement::Reject(None);
pub const RESET: Stmt =
    Statement::Reject(Some(Reject { _type: Some(RejectType::TCPReset), expr: None }));

pub fn text(value: impl ToString) -> Expr {
    Expression::String(value.to_string().into())
}

pub fn port(number: u16) -> Expr {
    Expression::Number(number.into())
}

pub fn range(network: Ipv4Net) -> Expr {
    let (addr, len) = (Box::new(text(network.network())), network.prefix_len().into());
    Expression::Named(NamedExpression::Prefix(Prefix { addr, len }))
}

pub fn set(items: impl IntoIterator<Item = Expr>) -> Expr {
    Expression::Named(NamedExpression::Set(items.into_iter().map(SetItem::Element).collect()))
}

pub fn meta(key: MetaKey) -> Expr {
    Expression::Named(NamedExpression::Meta(Meta { key }))
}

pub fn field(protocol: &'static str, field: &'static str) -> Expr {
    let field = PayloadField { protocol: protocol.into(), field: field.into() };
    Expression::Named(NamedExpression::Payload(Payload::PayloadField(field)))
}

pub fn ct(key: &'static str) -> Expr {
    Expression::Named(NamedExpression::CT(CT { key: key.into(), family: None, dir: None }))
}

/// `fib ADDRESS . iif RESULT`
pub fn fib(address: FibFlag, result: FibResult) -> Expr {
    Expression::Named(NamedExpression::Fib(Fib { result, flags: [address, FibFlag::Iif].into() }))
}

pub fn is(left: Expr, right: Expr) -> Stmt {
    Statement::Match(Match { left, right, op: Operator::EQ })
}

pub fn is_not(left: Expr, right: Expr) -> Stmt {
    Statement::Match(Match { left, right, op: Operator::NEQ })
}

pub fn has_flag(left: Expr, flag: &str) -> Stmt {
    Statement::Match(Match { left, right: text(flag), op: Operator::IN })
}

pub fn missing(left: Expr) -> Stmt {
    is(left, Expression::Boolean(false))
}

pub fn goto(chain: &'static str) -> Stmt {
    Statement::Goto(JumpTarget { target: chain.into() })
}

pub fn jump(chain: &'static str) -> Stmt {
    Statement::Jump(JumpTarget { target: chain.into() })
}

/// `ct count over CONNECTIONS`
pub fn count_over(connections: u32) -> Stmt {
    Statement::CTCount(CTCount { val: Expression::Number(connections), inv: Some(true) })
}

/// `limit rate over RATE/second burst BURST packets`
pub fn rate_over(rate: u32, burst: u32) -> Stmt {
    let (per, burst, inv) = (Some("second".into()), Some(burst), Some(true));
    Statement::Limit(Limit { rate, rate_unit: None, per, burst, burst_unit: None, inv })
}

pub fn redirect(to: u16) -> Stmt {
    Statement::Redirect(Some(NAT { addr: None, family: None, port: Some(port(to)), flags: None }))
}

/// `KEY vmap @MAP`
pub fn dispatch(key: Expr, map: &str) -> Stmt {
    Statement::VerdictMap(VerdictMap { key, data: text(format_args!("@{map}")) })
}

/// `KEY : goto CHAIN`, an element of such a map.
pub fn leads_to(key: String, chain: String) -> Expr {
    let verdict = Verdict::Goto(JumpTarget { target: chain.into() });
    Expression::List(vec![text(key), Expression::Verdict(verdict)])
}
