// The top of a tree's page: is it stuck or working, what does it cost, and what does it ask for?

import { act, post } from './api.js'
import { compact, count, dollars, duration, fields, find, make, plural, reconcile, tokens, write } from './dom.js'

/** @import { Agent, Tree } from './model.js' */

/** @type {State[]} */
export const STATES = ['done', 'failed', 'stopped', 'working', 'silent', 'approval', 'waiting', 'queued', 'paused']
const MOST_APPROVALS = 20
/** A busy workflow often has no agent at work just as it is looked at. */
const LULL_MS = 3000

/** @param {Tree} tree @returns {[State, string, string]} */
function verdict(tree) {
  const { status, pause, created_at } = tree.info
  const [asking, silent, failed] = [tree.those('approval'), tree.those('silent'), tree.those('failed')]
  const took = duration(tree.end - created_at)
  if (status === 'completed') return ['done', 'Completed', `in ${took}${failed.length ? `, with ${plural(failed.length, 'failed agent')}` : ''}`]
  if (status === 'failed') return ['failed', 'Failed', `after ${took}; the root's transcript has the cause`]
  if (status === 'stopped') return ['stopped', 'Stopped', `after ${took}`]
  if (asking.length && (!pause || pause.cause === 'approval')) return ['approval', 'Needs you', `${plural(asking.length, 'call')} to approve or deny`]
  if (pause) return ['paused', 'Paused', pause.message]
  if (!tree.isLive) return ['paused', 'Not running', 'the process that ran it has gone']
  const quiet = tree.now - tree.info.updated_at
  if (!silent.length) {
    const detail = `${tree.pace || `${count(tree.working.length)} active`}; last progress ${duration(quiet)} ago`
    if (tree.working.length || quiet < LULL_MS) return ['working', 'Working', detail]
    return ['waiting', tree.those('queued').length ? 'Waiting for a free slot' : 'Waiting', detail]
  }
  const { label, activity, active_at } = tree.working[0].info
  const title = silent.length === tree.working.length ? 'May be stuck' : `Working, ${count(silent.length)} silent`
  return ['silent', title, `${label}: ${activity} for ${duration(tree.now - active_at)}`]
}

/** @param {string} id @param {string} figure @param {string} detail */
function tile(id, figure, detail) {
  write(find(`#${id} strong`), figure)
  write(find(`#${id} span`), detail)
}

/** @param {Agent} agent @param {Approval} approval @param {string} tree */
function approvalCard({ info }, { call, tool, arguments: given }, tree) {
  const reason = make('input', { placeholder: 'Reason, if you deny', ariaLabel: 'Reason' })
  const approve = make('button', { className: 'primary' }, 'Approve')
  const deny = make('button', {}, 'Deny')
  approve.onclick = event => act(event, () => post(`agents/${info.id}/approve`, { call }))
  deny.onclick = event => act(event, () => post(`agents/${info.id}/deny`, { call, reason: reason.value }))
  const who = make('p', {}, make('a', { href: `#/${tree}/${info.id}` }, info.label), ' asks to call ', make('code', {}, tool))
  return make('li', {}, make('div', {}, who, fields(given)), reason, deny, approve)
}

/** @param {Tree} tree */
export function renderGlance(tree) {
  const { id, label, workspace, status, usage, agents, working, created_at } = tree.info
  const [state, title, detail] = verdict(tree)
  document.title = `${title} · ${label} · Rookery`
  write(find('#title'), label)
  write(find('#about'), `${id} · ${workspace} · started ${new Date(created_at).toLocaleString()}`)
  find('#resume').hidden = tree.isLive || status === 'completed' || status === 'stopped' || state === 'approval'
  find('#stop-tree').hidden = status !== 'running' && status !== 'paused'
  find('#delete').hidden = tree.isLive

  find('#verdict').dataset.state = state
  tile('verdict', title, detail)
  write(find('#progress strong'), `${count(agents - working)} of ${plural(agents + tree.unstarted, 'agent')} ended`)
  const size = (/** @type {State} */ state) => tree.those(state).length + (state === 'queued' ? tree.unstarted : 0)
  const shares = new Map(STATES.filter(size).map(state => [state, state]))
  reconcile(find('#progress .bar'), shares, () => make('i'), (share, state) => {
    share.dataset.state = state
    share.style.flexGrow = String(size(state))
  })
  const cached = usage.cache_read ? ` · ${Math.round((100 * usage.cache_read) / usage.input)}% cached` : ''
  tile('tokens', `${tokens(usage)} tokens`, `${compact(usage.input)} in · ${compact(usage.output)} out${cached}`)
  const usd = usage.cost_usd ?? 0
  const rate = `${dollars((usd * 60_000) / Math.max(1000, tree.end - created_at))} a minute${tree.isLive ? ' so far' : ''}`
  tile('cost', dollars(usd) || 'No cost known', usd ? rate : usage.input ? 'the model has no price set' : 'nothing spent yet')

  const asking = tree.those('approval').slice(0, MOST_APPROVALS).map(agent => {
    const approval = /** @type {Approval} */ (agent.info.approval)
    return /** @type {const} */ ([`${agent.info.id}:${approval.call.step}.${approval.call.index}`, { agent, approval }])
  })
  reconcile(find('#approvals'), new Map(asking), ({ agent, approval }) => approvalCard(agent, approval, id))
}
