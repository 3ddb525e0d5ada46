openapi: 3.1.0
info:
  title: berm
  version: "1"
  description: |
    berm's own routes. Under `berm serve` they reach the sandboxes of the caller's key, and any other
    is a 404. Under `berm ui` they reach all of the user's. Answers may gain fields. Much of the text
    in them was chosen by a sandbox.
security: [{key: []}, {bearer: []}]

paths:
  /berm/v1/openapi.yaml:
    get:
      operationId: describe
      summary: This file
      security: []
      responses:
        "200": {description: The description, content: {application/yaml: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/caller:
    get:
      operationId: getCaller
      summary: What the caller may do
      responses:
        "200":
          description: The caller
          content: {application/json: {schema: {$ref: "#/components/schemas/Caller"}}}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes:
    get:
      operationId: listSandboxes
      summary: The sandboxes, with what they use and what they ask
      responses:
        "200":
          description: All of them, by name
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes/{name}/diff:
    parameters: [{$ref: "#/components/parameters/name"}, {$ref: "#/components/parameters/ignored"}]
    get:
      operationId: getDiff
      summary: Changed files, commits and rows
      description: It counts as the sandbox's last diff. An answer over 64 MiB is a 422.
      responses:
        "200":
          description: The changes
          content: {application/json: {schema: {$ref: "#/components/schemas/Diff"}}}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes/{name}/patch:
    parameters: [{$ref: "#/components/parameters/name"}, {$ref: "#/components/parameters/ignored"}]
    get:
      operationId: getPatch
      summary: The changed files, for `git apply`
      description: |
        It counts as the sandbox's last diff. An answer over 64 MiB is a 422. A key does not get the
        remarks that `berm diff` puts in lines that start with "#".
      responses:
        "200": {description: The patch, content: {text/plain: {schema: {type: string}}}}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes/{name}/log:
    parameters: [{$ref: "#/components/parameters/name"}]
    get:
      operationId: getLog
      summary: A page of the audit log
      description: A page also ends once it has 1 MiB.
      parameters:
        - name: from
          in: query
          description: The first `seq`. Without it, the page starts `limit` events before the end.
          schema: {type: integer, minimum: 1}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 200}}
      responses:
        "200":
          description: The events, oldest first
          content: {application/json: {schema: {$ref: "#/components/schemas/LogPage"}}}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes/{name}/apply:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: apply
      summary: Make the changes of one diff real
      description: A key must oversee, and have a workspace. It does all or nothing.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ApplyRequest"}}}
      responses:
        "200":
          description: What was applied, and what was held back
          content: {application/json: {schema: {$ref: "#/components/schemas/Applied"}}}
        "409":
          $ref: "#/components/responses/Error"
          description: It has changed since that diff, or conflicts with the host, or needs a flag
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes/{name}/discard:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: discard
      summary: End the sandbox, and remove it with its changes
      responses:
        "204": {description: It is gone}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes/{name}/kill:
    parameters: [{$ref: "#/components/parameters/name"}]
    post:
      operationId: kill
      summary: End its processes and connections, and keep its changes
      responses:
        "204": {description: They have ended}
        "409": {$ref: "#/components/responses/Error", description: It is not running}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes/{name}/approvals/{id}/approve:
    parameters: [{$ref: "#/components/parameters/name"}, {$ref: "#/components/parameters/id"}]
    post:
      operationId: approve
      summary: Let an action go on
      description: A key must oversee. The scope `always` is only for `berm ui`.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: {scope: {enum: [once, sandbox, always], default: once}}
      responses:
        "204": {description: It goes on}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/sandboxes/{name}/approvals/{id}/deny:
    parameters: [{$ref: "#/components/parameters/name"}, {$ref: "#/components/parameters/id"}]
    post:
      operationId: deny
      summary: Refuse an action
      description: A key must oversee.
      responses:
        "204": {description: It has been refused}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/approvals:
    get:
      operationId: listApprovals
      summary: What waits for approval
      responses:
        "200":
          description: Those of all the caller's sandboxes
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Approval"}}}
        default: {$ref: "#/components/responses/Error"}

  /berm/v1/databases:
    get:
      operationId: listDatabases
      summary: The databases that sandboxes can branch
      responses:
        "200":
          description: For a key, those that its policy names
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Database"}}}
        default: {$ref: "#/components/responses/Error"}

components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-API-Key}
    bearer: {type: http, scheme: bearer}

  parameters:
    name: {name: name, in: path, required: true, schema: {type: string}}
    id: {name: id, in: path, required: true, schema: {type: string}}
    ignored:
      name: ignored
      in: query
      description: Also the files that git ignores
      schema: {type: boolean, default: false}

  responses:
    Error:
      description: |
        400 a bad parameter, 401 no such key, 403 not allowed, 404 no such object of the caller's,
        409 refused, 422 too large, 429 come back after Retry-After
      content:
        application/json:
          schema:
            type: object
            required: [code, message]
            properties:
              code: {type: integer}
              message: {type: string}
              conflicts: {$ref: "#/components/schemas/Lines"}

  schemas:
    Lines: {type: array, items: {type: string}}

    Caller:
      type: object
      required: [version, local, label, may_answer, may_apply]
      properties:
        version: {type: string}
        local: {type: boolean, description: It is `berm ui` that answers}
        label: {type: [string, "null"]}
        may_answer: {type: boolean}
        may_apply: {type: boolean}

    Sandbox:
      type: object
      required: [name, state, created, tier, command, template, workspace, files, use, approvals]
      properties:
        name: {type: string}
        state: {enum: [running, paused, stopped, pending, ignored, applied, damaged]}
        created: {type: string, format: date-time}
        tier: {type: [string, "null"]}
        command: {type: string, description: Its first 400 bytes; empty for a key}
        template: {type: [string, "null"]}
        workspace: {type: [string, "null"], description: Null for a key}
        files: {type: [integer, "null"], description: "Changed ones, when last counted"}
        use:
          type: [object, "null"]
          description: Null unless it runs, and its supervisor answered within a second
          required: [time, cpu_time, memory, processes]
          properties:
            time: {type: integer, description: Milliseconds since 1970}
            cpu_time: {type: integer, description: Milliseconds in all}
            memory: {type: integer, description: Bytes}
            processes: {type: integer, description: Threads count too}
        approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}

    Approval:
      type: object
      required: [id, sandbox, kind, action, covers, seconds_left]
      properties:
        id: {type: string}
        sandbox: {type: string}
        kind: {type: string, examples: [command, connect, request]}
        action: {type: string}
        covers: {type: string, description: What a lasting approval would hold for}
        seconds_left: {type: [integer, "null"], description: Then it is denied}
        rule: {type: string}
        program: {type: string}
        dir: {type: string}
        query: {type: string}
        headers: {type: string}
        body: {type: string}
        body_is_whole: {type: boolean}
        length: {type: integer}
        also_as: {type: string, description: Another method that the server may take it for}

    Diff:
      type: object
      required: [sandbox, state, review, files, ignored_left_out, commits, databases, home, notes]
      properties:
        sandbox: {type: string}
        state: {type: string}
        review: {type: string, description: "Names what is shown here, for apply"}
        files: {type: array, items: {$ref: "#/components/schemas/File"}}
        ignored_left_out: {type: integer}
        commits:
          type: array
          items:
            type: object
            required: [id, author, subject, repository, protected, paths]
            properties:
              id: {type: string}
              author: {type: string}
              subject: {type: string}
              repository: {type: string}
              protected: {type: boolean}
              paths: {$ref: "#/components/schemas/Lines"}
        databases: {type: array, items: {$ref: "#/components/schemas/DatabaseChange"}}
        home:
          type: array
          description: Instructions, hooks and settings that changed in a named home
          items: {type: object, required: [path, change]}
        notes: {$ref: "#/components/schemas/Lines"}

    File:
      type: object
      required: [path, change, protected, ignored, install_script, patch, cut, added, removed]
      properties:
        path: {type: string}
        path_hex: {type: string, description: "The exact bytes, if they are not UTF-8"}
        from: {type: string}
        change: {enum: [added, modified, deleted, renamed]}
        protected: {type: boolean}
        ignored: {type: boolean}
        install_script: {type: boolean}
        type: {type: string}
        old_mode: {type: [string, "null"]}
        mode: {type: [string, "null"]}
        patch: {type: string, description: "For reading: at most 1 MiB, and 8 MiB over all files"}
        cut: {type: boolean}
        added: {type: integer}
        removed: {type: integer}

    DatabaseChange:
      type: object
      required: [name, engine, destructive, protected, refused, notes, schema, tables]
      properties:
        name: {type: string}
        engine: {type: string}
        source: {type: string, description: Absent for a key}
        destructive: {$ref: "#/components/schemas/Lines"}
        protected: {$ref: "#/components/schemas/Lines"}
        refused: {$ref: "#/components/schemas/Lines"}
        notes: {$ref: "#/components/schemas/Lines"}
        schema:
          type: array
          items:
            type: object
            required: [change, sql, destructive, protected]
            properties:
              change: {type: string}
              sql: {type: [string, "null"]}
              destructive: {type: boolean}
              protected: {type: boolean}
        tables:
          type: array
          items:
            type: object
            required: [table, inserted, updated, deleted, destructive, samples]
            properties:
              table: {type: string}
              inserted: {type: integer}
              updated: {type: integer}
              deleted: {type: integer}
              destructive: {type: boolean}
              samples: {type: array, items: {$ref: "#/components/schemas/RowChange"}}

    RowChange:
      type: object
      required: [change, key, columns, before, after]
      properties:
        change: {enum: [inserted, updated, deleted]}
        key: {$ref: "#/components/schemas/Lines"}
        columns: {$ref: "#/components/schemas/Lines"}
        before: {type: [object, "null"], additionalProperties: {type: [string, "null"]}}
        after: {type: [object, "null"], additionalProperties: {type: [string, "null"]}}

    ApplyRequest:
      type: object
      required: [review]
      additionalProperties: false
      properties:
        review: {type: string, description: From the diff that was read}
        protected: {type: boolean, default: false, description: Also what would run on the host}
        destructive: {type: boolean, default: false, description: Also drops and mass deletions}
        ignored: {type: boolean, default: false}
        databases: {type: boolean, default: true}
        commits: {type: boolean, default: true}

    Applied:
      type: object
      required: [sandbox, applied, files, commits, databases, held_back, hidden, ignored]
      properties:
        sandbox: {type: string}
        applied: {type: boolean, description: False if there was nothing to apply}
        files: {$ref: "#/components/schemas/Lines"}
        commits: {type: integer}
        databases: {$ref: "#/components/schemas/Lines"}
        held_back: {$ref: "#/components/schemas/Lines"}
        hidden: {$ref: "#/components/schemas/Lines"}
        ignored: {type: integer}

    LogPage:
      type: object
      required: [events, next, more]
      properties:
        next: {type: integer, description: The `from` of the next page}
        more: {type: boolean}
        events:
          type: array
          items:
            type: object
            description: docs/audit.md has the other fields. A key gets none of the host's paths.
            required: [seq, time, sandbox, event, summary, detail]
            properties:
              seq: {type: integer}
              time: {type: string, format: date-time}
              sandbox: {type: string}
              event: {type: string}
              summary: {type: string, description: "In words, and at most 2000 bytes"}
              detail: {type: boolean, description: A short timeline leaves it out}
              decision: {enum: [allow, ask, deny]}
              rule: {type: string}
              reported_by: {const: guest}

    Database:
      type: object
      required: [name, engine, added, taken, size, masks]
      properties:
        name: {type: string}
        engine: {type: string}
        source: {type: string, description: Absent for a key}
        added: {type: string, format: date-time}
        taken: {type: string, format: date-time}
        size: {type: integer}
        masks: {$ref: "#/components/schemas/Lines"}
