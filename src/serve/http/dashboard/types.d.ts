// What the page reads of the API's answers. /openapi.json has all of them.

interface Usage { input: number; output: number; cache_read?: number; cost_usd?: number; estimated?: boolean }
interface CallId { step: number; index: number }
interface Approval { call: CallId; tool: string; arguments: string }
interface Pause { cause: 'operator' | 'budget' | 'endpoint' | 'approval'; message: string }
interface Outcome { stop_reason: string; text?: string; value?: unknown; error?: string }
interface Mail { seq: number; from: string | Record<string, string>; kind: string; status?: string; text: string }

type Kind = 'agent' | 'external' | 'workflow' | 'command'
type Doing = 'model' | 'tool' | 'children' | 'waiting' | 'approval' | 'nothing'
type State = 'working' | 'silent' | 'approval' | 'waiting' | 'queued' | 'paused' | 'done' | 'failed' | 'stopped'
type Block = { type: 'text'; text: string } | { type: 'call'; name: string; arguments: string } | { type: 'opaque' }

interface TreeInfo {
  id: string
  label: string
  workspace: string
  status: 'running' | 'paused' | 'completed' | 'failed' | 'stopped'
  pause: Pause | null
  owned: boolean
  agents: number
  working: number
  usage: Usage
  seq: number
  created_at: number
  updated_at: number
}

interface AgentInfo {
  id: string
  parent: string | null
  level: number
  kind: Kind
  label: string
  provider: string
  phase: string | null
  continuable: boolean
  status: 'running' | 'idle' | 'ready'
  activity: string | null
  hold: 'queued' | 'delayed' | null
  approval: Approval | null
  stop_reason: string | null
  steps: number
  total: Usage
  active_at: number
}

interface Changes {
  tree: TreeInfo
  seq: number
  now: number
  agents: AgentInfo[]
  marks: [agent: string, at: number, doing: Doing][]
  phases: [at: number, title: string][]
}

type Entry =
  | { type: 'turn/start' | 'turn/input'; mail: Mail[] }
  | { type: 'turn/reminder' | 'note' | 'job/output'; text: string }
  | ({ type: 'turn/end' } & Outcome)
  | { type: 'model/reply'; step: number; reply: { blocks: Block[] } }
  | { type: 'model/compaction'; summary: string }
  | { type: 'tool/result'; call: CallId; text: string; is_error?: boolean }
  | { type: 'workflow/phase'; title: string }
  | { type: 'workflow/agent-end'; child: string | null; outcome: Outcome }
  | { type: 'tree/status'; pause?: Pause }

interface Logged { seq: number; at: number; entry: Entry }
